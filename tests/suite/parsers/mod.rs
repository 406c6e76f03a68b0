//! Seeded property tests of what we parse: valid inputs with a few edits, through the fuzzers' checks.

mod checks;

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// The fuzzers' dictionary.
static WORDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let quoted = include_str!("words").lines().filter(|line| line.starts_with('"'));
    let unescaped = |line: &str| {
        let text = line.trim_matches('"').replace(r"\\", r"\");
        match text.strip_prefix(r"\x") {
            Some(hex) => hex.split(r"\x").map(|x| u8::from_str_radix(x, 16).unwrap()).collect(),
            None => text.into(),
        }
    };
    quoted.map(unescaped).collect()
});

#[derive(Clone, Debug)]
enum Edit {
    /// Puts these bytes in place of a name or a number.
    Token(Vec<u8>),
    /// Puts another of the input's names or numbers in place of one.
    Copy(Index),
    Overwrite(Vec<u8>),
    Insert(Vec<u8>),
    Truncate,
}

impl Edit {
    fn any() -> impl Strategy<Value = Self> {
        let bytes = || prop_oneof![select(&WORDS[..]), vec(any::<u8>(), 1)];
        let small = (0..30u8).prop_map(|number| number.to_string().into());
        prop_oneof![
            6 => prop_oneof![select(&WORDS[..]), small].prop_map(Self::Token),
            2 => any::<Index>().prop_map(Self::Copy),
            3 => bytes().prop_map(Self::Overwrite),
            1 => bytes().prop_map(Self::Insert),
            1 => Just(Self::Truncate),
        ]
    }

    fn apply(&self, place: Index, input: &mut Vec<u8>) {
        let (at, tokens) = (place.index(input.len() + 1), tokens(input));
        let (old, new) = match self {
            Self::Token(_) | Self::Copy(_) if tokens.is_empty() => return,
            Self::Token(new) => (place.get(&tokens).clone(), new.clone()),
            Self::Copy(from) => {
                (place.get(&tokens).clone(), input[from.get(&tokens).clone()].into())
            }
            Self::Overwrite(new) => (at..input.len().min(at + new.len()), new.clone()),
            Self::Insert(new) => (at..at, new.clone()),
            Self::Truncate => (at..input.len(), Vec::new()),
        };
        input.splice(old, new);
    }
}

fn tokens(input: &[u8]) -> Vec<Range<usize>> {
    let is_inside = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./".contains(byte);
    let mut end = 0;
    let runs = input.chunk_by(|a, b| is_inside(a) == is_inside(b)).filter_map(|run| {
        end += run.len();
        is_inside(&run[0]).then_some(end - run.len()..end)
    });
    runs.collect()
}

fn edited_seeds(name: &str) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((Edit::any(), any::<Index>()), 1..3);
    (select((checks::target(name).unwrap().seeds)()), edits).prop_map(|(mut input, edits)| {
        edits.iter().for_each(|(edit, place)| edit.apply(*place, &mut input));
        input
    })
}

fn matching(pattern: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    proptest::string::bytes_regex(pattern).unwrap()
}

/// Checks the target's seeds and `cases` inputs, of which some must be accepted and some refused.
fn holds(name: &str, cases: u32, inputs: impl Strategy<Value = Vec<u8>>) {
    let (target, accepted) = (checks::target(name).unwrap(), Cell::new(0));
    for seed in (target.seeds)() {
        assert!((target.check)(&seed), "{} is refused", seed.escape_ascii());
    }
    let rng_seed = RngSeed::Fixed(0);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        accepted.update(|count| count + u32::from((target.check)(&input)));
        Ok(())
    });
    outcome.unwrap();
    let (accepted, few) = (accepted.get(), cases / 50);
    assert!((few..cases - few).contains(&accepted), "{accepted} of {cases} are accepted");
}

#[test]
fn einsum_agrees_with_a_loop_or_says_what_is_wrong() {
    const TERM: &str = r"[abcdA]{0,2}(\.\.\.)?[abcdA]{0,2}";
    let fitted = matching(&format!("{TERM}(, ?{TERM}){{0,3}}(->{TERM})?"));
    let sized = matching(r"[abc]{2},(\.\.\.)?[abc]{2}(->[abc]{0,2})?\|[0-2]{2},[0-2]{2,3}");
    holds("einsum", 1500, prop_oneof![fitted, sized, edited_seeds("einsum")]);
}

#[test]
fn an_idx_or_npy_file_round_trips_or_is_refused() {
    holds("arrays", 500, edited_seeds("arrays"));
}

#[test]
fn a_state_dict_or_npz_round_trips_or_is_refused() {
    holds("archives", 1500, edited_seeds("archives"));
}

#[test]
fn a_config_of_any_family_gives_a_model_that_runs_or_is_refused() {
    holds("families", 600, edited_seeds("families"));
}

#[test]
fn a_config_gives_a_model_that_runs_or_is_refused() {
    holds("config", 300, edited_seeds("config"));
}

#[test]
fn an_index_loads_what_it_names_in_its_folder_or_nothing() {
    const SHARD: &str = r"(\./|\.\./|sub/|model/){0,3}(a|b|c|outside)";
    let paths = matching(&format!(r#"\{{"weight_map":\{{"v":"a","w":"{SHARD}"\}}\}}"#));
    holds("index", 600, prop_oneof![paths, edited_seeds("index")]);
}

#[test]
fn a_checkpoint_round_trips_or_changes_nothing() {
    holds("checkpoint", 300, edited_seeds("checkpoint"));
}
