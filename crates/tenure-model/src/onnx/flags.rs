//! The flags that errors and warnings propose, ready to be pasted into a shell.

/// Stands for a list whose length is not known.
pub const ANY_SIZES: &str = "N,N,...";

/// Such as `--shape image=1,3,N,N`.
pub fn flag(option: &str, name: &str, numbers: &[impl ToString]) -> String {
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    // After a space, such a name would pass for another option.
    let joint = if name.starts_with('-') { '=' } else { ' ' };
    format!("--{option}{joint}{}", shell_word(&format!("{name}={}", numbers.join(","))))
}

/// Text that a shell takes as one word, and that cannot steer a terminal.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "_-=,./:".contains(c)) {
        return text.into();
    }
    let quote = |c: char| match c {
        '\'' => r"'\''".into(),
        _ if c.is_control() => format!(r"'$'\u{:04x}''", u32::from(c)),
        _ => c.to_string(),
    };
    format!("'{}'", text.chars().map(quote).collect::<String>())
}
