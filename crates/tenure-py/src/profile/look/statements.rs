//! What Python's statements do with a name, as far as their text tells.

use tenure_profile::Frame;
use tenure_profile::source::{Source, Statement};

const STORES: [&str; 12] = [
    ".append(",
    ".appendleft(",
    ".extend(",
    ".insert(",
    ".add(",
    ".update(",
    ".setdefault(",
    ".put(",
    ".put_nowait(",
    ".push(",
    "+=",
    "|=",
];

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// What stands before and after each use of a name as a whole word.
fn uses<'a>(code: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let sides = code.match_indices(name).map(|(at, _)| (&code[..at], &code[at + name.len()..]));
    sides.filter(|(before, after)| !before.ends_with(is_in_word) && !after.starts_with(is_in_word))
}

/// What follows the subscripts at the start of a text.
fn after_subscripts(mut text: &str) -> &str {
    while text.starts_with('[') {
        let mut depth = 0;
        let closes = |letter| {
            depth += i32::from(letter == '[') - i32::from(letter == ']');
            depth == 0
        };
        text = text.find(closes).map_or("", |end| &text[end + 1..]);
    }
    text
}

/// Whether it adds to what has this name or key, or fills it with a comprehension.
pub fn stores_in(statement: &Statement, name: &str) -> bool {
    uses(statement.code(), name).any(|(_, after)| {
        let after = after.strip_prefix(['"', '\'']).and_then(|it| it.strip_prefix(']')).unwrap_or(after);
        let rest = after_subscripts(after);
        let value = rest
            .trim_start()
            .strip_prefix('=')
            .filter(|value| !value.starts_with('='))
            .and_then(|it| it.split(';').next());
        STORES.iter().any(|store| rest.trim_start().starts_with(store))
            || value.is_some_and(|value| {
                rest.len() < after.len()
                    || after.starts_with(' ')
                        && [name, "for"].iter().any(|word| uses(value, word).next().is_some())
            })
    })
}

/// Whether it is the decorator that caches a function's results.
pub fn caches(source: &Source, index: usize, function: &str) -> bool {
    let next = source.0[index..].iter().find(|it| !it.code().starts_with('@'));
    let code = source.0[index].code();
    code.starts_with('@') && code.contains("cache") && next.and_then(defined) == Some(function)
}

/// Where a statement's result goes, if it or one just after it stores that: the container's last name, and the statement's index.
pub fn container_of_result(source: &Source, index: usize) -> Option<(&str, usize)> {
    const MOST_AFTER: usize = 6;
    let statement = &source.0[index];
    let targets = statement.code().split_once(" = ").map_or("", |it| it.0).split(", ");
    let results: Vec<_> = targets.filter(|name| !name.is_empty() && name.chars().all(is_in_word)).collect();
    let following = source.0[index..].iter().take(MOST_AFTER).take_while(|it| it.indent >= statement.indent);
    (index..).zip(following).find_map(|(at, it)| {
        let by_key = it
            .code()
            .split_once("] = ")
            .and_then(|(target, value)| Some((target.rsplit_once('[')?.0, value)));
        let (container, value) = by_key.or_else(|| it.code().split_once(".append("))?;
        // `result.mean()` would be something else.
        let is_whole = |name: &&str| {
            uses(value, name).any(|(_, after)| after.is_empty() || after.starts_with([')', ',', '}']))
        };
        (at == index || results.iter().any(is_whole)).then_some((container.rsplit(['.', ' ']).next()?, at))
    })
}

/// The attribute of an autograd function's context that a statement's result goes to, and the index of the statement that puts it there.
pub fn context_of_result(source: &Source, index: usize) -> Option<(&str, usize)> {
    let function =
        function_of(source, index).filter(|&it| source.0[it].code().starts_with("def forward(ctx"))?;
    let result = source.0[index].code().split_once(" = ")?.0;
    (index..=end_of(source, function)).find_map(|at| {
        let (target, value) = source.0[at].code().split_once(" = ").filter(|it| it.0.starts_with("ctx."))?;
        (at == index || uses(value, result).next().is_some()).then_some((target, at))
    })
}

fn defined(statement: &Statement) -> Option<&str> {
    statement.code().trim_start_matches("async ").strip_prefix("def ")?.split(['(', '[']).next()
}

/// The statements that one is indented under, from the innermost out.
fn enclosing(source: &Source, index: usize) -> impl Iterator<Item = usize> {
    let outer = |&index: &usize| source.0[..index].iter().rposition(|it| it.indent < source.0[index].indent);
    std::iter::successors(outer(&index), outer)
}

fn function_of(source: &Source, index: usize) -> Option<usize> {
    // A short function has its body on the same line.
    [index].into_iter().chain(enclosing(source, index)).find(|&outer| defined(&source.0[outer]).is_some())
}

/// The last statement of the block that one opens, or itself.
fn end_of(source: &Source, index: usize) -> usize {
    index + source.0[index + 1..].iter().take_while(|it| it.indent > source.0[index].indent).count()
}

pub fn frame(source: &Source, file: &str, index: usize) -> Frame {
    let function = function_of(source, index).and_then(|it| defined(&source.0[it])).unwrap_or("<module>");
    let statement = &source.0[index];
    Frame { detail: Frame::clip(&statement.text), ..Frame::python(function, file, *statement.lines.start()) }
}

/// The statement after which a frame's variable is never named again, if the frame is past that.
pub fn last_use(source: &Source, running: &Frame, name: &str) -> Option<Frame> {
    let scope = if running.name == "<module>" {
        None
    } else {
        Some(function_of(source, source.find(running.line)?)?)
    };
    let range = scope.map_or(0..source.0.len(), |start| start + 1..end_of(source, start) + 1);
    let names_it =
        |&index: &usize| uses(source.0[index].code(), name).any(|(before, _)| !before.ends_with('.'));
    let mentions: Vec<_> = range.filter(names_it).collect();
    // A function may be called at any time.
    let is_deferred = |&index: &usize| {
        let code = source.0[index].code();
        function_of(source, index) != scope
            || code.starts_with("del ")
            || uses(code, "lambda").next().is_some()
    };
    let last = *mentions.last().filter(|_| !mentions.iter().any(is_deferred))?;
    let is_loop = |&index: &usize| {
        ["for ", "async for ", "while "].iter().any(|it| source.0[index].code().starts_with(it))
    };
    let outermost_loop =
        enclosing(source, last).take_while(|&outer| Some(outer) != scope).filter(is_loop).last();
    let end = end_of(source, outermost_loop.unwrap_or(last));
    let line = *source.0[end].lines.end();
    (running.line > line).then(|| Frame {
        name: running.name.clone(),
        line,
        ..frame(source, &running.file, end)
    })
}
