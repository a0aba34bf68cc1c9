//! A command line may hold a password or a token, and profiles get attached to bug reports.

/// Cuts Python's command line down to `python SCRIPT`, `python -m MODULE`, `python -c` or `python`.
///
/// Spaces part the words, unless they follow a backslash.
pub fn program_name(command: &str) -> String {
    let mut before = ' ';
    let mut words = command.split(|next| std::mem::replace(&mut before, next) != '\\' && next == ' ');
    let python = words.next().unwrap_or_default();
    let (mut flag, mut name) = ("", "");
    // A program that embeds Python has arguments of its own kind.
    while let Some(word) = words.next().filter(|_| python.contains("python")) {
        let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            name = word;
            break;
        };
        let rest = letters.trim_start_matches(|letter| "bBdEiIOPqRsSuvx".contains(letter));
        if rest.is_empty() || rest == "-" {
            continue;
        }
        let (option, joined) = rest.split_at(rest.ceil_char_boundary(1));
        let value = Some(joined).filter(|joined| !joined.is_empty()).or_else(|| words.next());
        (flag, name) = match option {
            "W" | "X" => continue,
            "c" => ("-c", ""),
            "m" => ("-m", value.unwrap_or_default()),
            _ => ("", ""),
        };
        break;
    }
    // If the script was forgotten, the first argument stands in its place.
    let is_argument = name.contains("://") || name.contains(['=', ':', '@']) && !name.ends_with(".py");
    let name = if is_argument { "" } else { name };
    [python, flag, name].into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
