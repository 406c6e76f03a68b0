//! Spells out a shader's type aliases.
//!
//! naga takes each alias for a type of its own. Its HLSL then has a helper such as `ZeroValueuint2` once
//! for each name of one type, which DXC and FXC refuse.

use std::collections::HashMap;

use super::library::ends_word;

/// The type that each alias stands for.
type Aliases<'a> = HashMap<&'a str, &'a str>;

/// `wgsl` has no comments, and each alias is on a line of its own.
pub fn spelled_out(wgsl: &str) -> String {
    let aliases: Aliases = wgsl.lines().filter_map(declaration).collect();
    let mut out = String::with_capacity(wgsl.len());
    for line in wgsl.split_inclusive('\n').filter(|line| declaration(line).is_none()) {
        substitute(line, &aliases, &mut out);
    }
    out
}

fn declaration(line: &str) -> Option<(&str, &str)> {
    let (name, ty) = line.trim().strip_prefix("alias ")?.strip_suffix(';')?.split_once(" = ")?;
    // These are never made into HLSL, and `naga_patches` looks for them.
    (!ty.starts_with("coop_mat")).then_some((name, ty))
}

fn substitute(code: &str, aliases: &Aliases, out: &mut String) {
    for piece in code.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        match aliases.get(word) {
            Some(ty) => substitute(ty, aliases, out),
            None => out.push_str(word),
        }
        out.push_str(&piece[word.len()..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_are_replaced_through_any_chain() {
        let code = "alias Pair = array<Value, 2>;\n alias Value = Long; \n\
                    fn Longer(x: Long) -> Pair { return Pair(x,Value()); }\n\
                    alias Long = vec2u;\nalias Tile = coop_mat8x8<f32, C>;";
        let expected = "fn Longer(x: vec2u) -> array<vec2u, 2> { return array<vec2u, 2>(x,vec2u()); }\n\
                        alias Tile = coop_mat8x8<f32, C>;";
        assert_eq!(spelled_out(code), expected);
    }
}
