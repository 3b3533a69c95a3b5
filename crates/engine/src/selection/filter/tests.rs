use deltafan_core::{Class, Timestamp};
use deltafan_testkit::sample::{decimal, insert};

use super::*;

fn evaluate(expression: &str) -> Result<bool, Failure> {
    let change = insert(
        1,
        &[
            ("big", Value::Int(9_007_199_254_740_993)),
            ("amount", decimal("77.10")),
            ("vast", decimal("12345678901234567890.01")),
            ("nan", decimal("NaN")),
            ("endless", decimal("Infinity")),
            ("rate", Value::Float32(0.1)),
            ("card", Value::text("4111111111111111")),
            ("note", Value::Null),
            ("scan", Value::Unchanged),
            ("at", Value::TimestampTz(Timestamp::from_unix_micros(500_000))),
            ("fees", Value::Array(vec![decimal("1.0"), decimal("2.50")])),
            ("meta", Value::Json(r#" {"risk": {"score": 0.10000000000000000001}, "tags": ["a", 1, null]}"#.into())),
            ("abyss", Value::Json(format!("{}{}", "[".repeat(9_000), "]".repeat(9_000)).into())),
        ],
    );
    Filter::compile(expression).unwrap_or_else(|why| panic!("{expression}: {why}")).admits(&change)
}

#[track_caller]
fn all_hold(expressions: &[&str]) {
    for expression in expressions {
        assert_eq!(evaluate(expression), Ok(true), "{expression}");
        assert_eq!(evaluate(&format!("!({expression})")), Ok(false), "{expression}");
    }
}

#[test]
fn numbers_compare_exactly_and_by_value() {
    all_hold(&[
        "after.amount == 77.1 && 77.1 == after.amount && after.amount == decimal('77.100')",
        "after.amount > 77 && 78 > after.amount && after.amount < 100u && after.amount >= 7.71e1",
        "after.amount in [1, 77.1] && 1 in after.fees && [1, 2.5] == after.fees",
        "after.vast > 12345678901234567890.0 && after.vast == 12345678901234567890.01",
        "'größer' != '' && -after.vast == -12345678901234567890.01",
        "after.big > 9007199254740992 && after.big > 9007199254740992.0 && after.big == 9007199254740993.0",
        "after.rate == 0.1 && after.meta.risk.score > 0.1",
        "after.endless > after.vast && after.nan != after.nan && after.nan != 1",
    ]);
}

#[test]
fn arithmetic_is_exact_but_for_quotients() {
    all_hold(&[
        "0.1 + 0.2 == 0.3 && after.amount - 77 == 0.1 && after.amount * 3 == 231.3",
        "7 / 2 == 3 && 7.0 / 2 == 3.5 && after.rate * 2.0 == 0.2 && 7 % 2 == 1",
        "int(after.amount) == 77 && double(after.amount) == 77.1 && string(after.amount) == '77.10'",
    ]);
}

#[test]
fn a_result_has_the_scale_that_sql_gives_it() {
    all_hold(&[
        "string(after.amount * 1) == '77.10' && string(after.amount * 1.0) == '77.100' && string(1.0 * 100) == '100.0'",
        "string(1 - 0.00) == '1.00' && string(0.00 - 1) == '-1.00' && string(0.00 + 1) == '1.00'",
        "string(after.amount * 0) == '0.00' && string(decimal('1e-20')) == '0.00000000000000000001'",
        "int(-after.amount) == -77 && int(decimal('-0.9')) == 0",
    ]);
}

#[test]
fn the_longest_numbers_stay_exact() {
    let holds = "[decimal('1e131071')].all(n, n + decimal('1e-16383') > n && n * -1 < 0 && n < after.endless)";
    assert_eq!(evaluate(holds), Ok(true));
    assert!(evaluate("decimal('1e' + string(2000000000 + size(after.card))) > 0").is_err());
}

#[test]
fn the_rest_of_the_language_works_on_rows() {
    all_hold(&[
        "op == 'insert' && table == 'public.payments' && before == null && after != null",
        "has(after.note) && has(after.scan) && !has(after.other) && 'card' in after && after['note'] == null",
        "after.card.matches('^4[0-9]+$') && after.card.startsWith('41') && size(after.card + 'x') == 17",
        "after.fees.exists(fee, fee > 2) && after.fees.map(fee, fee * 2)[1] == 5 && type(after.big) == int",
        "'a' in after.meta.tags && 1 in after.meta.tags && has(after.meta.risk) && {'a': 1} == {'a': 1.0}",
        "after.at > '1970-01-01T00:00:00' && after.at < '1970-01-02'",
        "after.scan == 'x' || after.amount > 1",
    ]);
}

#[test]
fn the_deepest_expression_fits_an_ordinary_stack() {
    let nested = |depth| format!("{}after.big{} > 0", "int(".repeat(depth), ")".repeat(depth));
    let deepest = (0..40).rev().map(nested).find(|expression| Filter::compile(expression).is_ok());
    assert_eq!(evaluate(&deepest.unwrap()), Ok(true));
}

#[test]
fn what_cannot_be_evaluated_is_rejected_without_a_value_in_the_message() {
    for (expression, cause) in [
        ("after.scan == null", r#""scan", which the change leaves out"#),
        ("[after].exists(row, row['scan'] != 'x')", r#""scan", which the change leaves out"#),
        ("after.amont > 1", r#"there is no "amont""#),
        ("before.amount > 1", "null"),
        ("after.note > 1", "(null_type, int)"),
        ("after.nan > 1", "(double, int)"),
        ("after.card == 1", "(string, int)"),
        ("after == after", "(row, row)"),
        ("after.card", "string where it needs bool"),
        ("after[after.card] == 1", "a member that is not there"),
        ("after.fees[int(after.card)] == 1", "a member that is not there"),
        ("after.card + 1 == 2", "add does not take"),
        ("int(after.card) / 0 == 1", "divides by zero"),
        ("int(after.card) * after.big == 1", "overflows"),
        ("''.matches('(' + after.card)", "matches() refuses"),
        ("size(after.abyss) == 1", "nested too deeply"),
    ] {
        let failure = evaluate(expression).unwrap_err();
        assert!(failure.message.contains(cause), "{expression}: {failure}");
        assert!(!failure.to_string().contains("4111") && failure.detail.is_none(), "{expression}: {failure}");
        assert_eq!(failure.class, Class::Rejected);
    }
}

#[test]
fn mistakes_are_refused_before_any_row() {
    for (expression, cause) in [
        ("", "not valid CEL"),
        ("after.amount >", "not valid CEL at line 1"),
        ("after.amount = 1", "not valid CEL"),
        ("after.?scan.hasValue()", "not valid CEL"),
        ("amount > 1", r#""amount" is not known"#),
        ("[1].all(n, true) && n > 1", r#""n" is not known"#),
        ("after.card.beginsWith('4')", "no function beginsWith()"),
        ("after.card.matches('(')", "not a valid regular expression"),
        ("op in ['insert', 'u']", "op is"),
        ("Payment{id: 1} == after", "no message types"),
        (&format!("{}true{}", "(".repeat(5_000), ")".repeat(5_000)), "not valid CEL"),
        (&format!("{}1 > 0", "1 + ".repeat(5_000)), "not valid CEL"),
    ] {
        let why = Filter::compile(expression).unwrap_err();
        assert!(why.contains(cause), "{expression}: {why}");
    }
}
