//! Just enough RESP to cut a stream into requests and replies.

/// One value of the protocol.
pub(super) struct Frame {
    pub(super) bytes: Vec<u8>,
    /// The bulk strings inside it, at any depth.
    pub(super) words: Vec<String>,
}

/// Removes the whole frames from the front of `buffer`.
pub(super) fn drain_frames(buffer: &mut Vec<u8>) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut rest = &buffer[..];
    let mut words = Vec::new();
    while let Some(after) = skip_value(rest, &mut words) {
        frames.push(Frame {
            bytes: rest[..rest.len() - after.len()].to_vec(),
            words: std::mem::take(&mut words),
        });
        rest = after;
    }
    buffer.drain(..buffer.len() - rest.len());
    frames
}

/// What follows the first value, or `None` if that value is incomplete.
fn skip_value<'a>(input: &'a [u8], words: &mut Vec<String>) -> Option<&'a [u8]> {
    let (line, mut rest) = input.split_at(input.iter().position(|&byte| byte == b'\n')? + 1);
    let size =
        str::from_utf8(&line[1..]).ok().and_then(|digits| digits.trim_end().parse::<usize>().ok());
    match (line[0], size) {
        (b'$' | b'=' | b'!', Some(length)) => {
            words.push(String::from_utf8_lossy(rest.get(..length)?).into_owned());
            rest = rest.get(length + 2..)?;
        }
        (kind @ (b'*' | b'>' | b'~' | b'%'), Some(count)) => {
            for _ in 0..if kind == b'%' { 2 * count } else { count } {
                rest = skip_value(rest, words)?;
            }
        }
        _ => {}
    }
    Some(rest)
}
