use deltafan_core::{Class, Date, List, Offset};
use deltafan_testkit::sample::{decimal, insert};

use super::*;

fn hash_key() -> Option<HashKey> {
    HashKey::new(&"0123456789abcdef".into())
}

/// Each rule is a table pattern and the rule as JSON.
fn masking(is_replica: bool, rules: &[(&str, &str)]) -> Selection {
    let rule =
        |(tables, rule): &(&str, &str)| (List(vec![(*tables).into()]).into(), serde_json::from_str(rule).unwrap());
    let columns = ColumnRules { rules: rules.iter().map(rule).collect(), hash_key: hash_key() };
    Selection::new(Rules { columns, is_replica, ..Rules::default() })
}

fn card(number: &str) -> Change {
    insert(2, &[("number", Value::text(number)), ("shop", Value::Int(1)), ("cvv", Value::Int(123))])
}

/// A change of `(id, amount, status)`, given as the last two.
fn payment(key: usize, op: Op, before: Option<(i64, &str)>, after: Option<(i64, &str)>) -> Change {
    let row = |(amount, status)| vec![Value::Int(1), Value::Int(amount), Value::text(status)];
    let shape = insert(key, &[("id", Value::Int(1)), ("amount", Value::Null), ("status", Value::Null)]);
    Change { op, before: before.map(row), after: after.map(row), ..shape }
}

fn outcome(rules: &Rules, change: Change) -> Option<Op> {
    Selection::new(rules.clone()).apply(change).unwrap().map(|change| change.op)
}

fn large_payments(is_replica: bool) -> Rules {
    Rules { filter: Filter::compile("after.amount > 100").ok(), is_replica, ..Rules::default() }
}

#[test]
fn a_replica_holds_the_rows_that_match() {
    use Op::*;
    let (small, large) = (Some((1, "new")), Some((500, "new")));
    for (op, before, after, stream, keyed, keyless) in [
        (Insert, None, large, Some(Insert), Some(Insert), Some(Insert)),
        (Insert, None, small, None, None, None),
        (Snapshot, None, small, None, Some(Delete), None),
        (Update, large, large, Some(Update), Some(Update), Some(Update)),
        (Update, small, large, Some(Update), Some(Update), Some(Insert)),
        (Update, large, small, None, Some(Delete), Some(Delete)),
        (Update, small, small, None, Some(Delete), None),
        (Update, None, small, None, Some(Delete), Some(Delete)),
        (Delete, large, None, Some(Delete), Some(Delete), Some(Delete)),
        (Delete, small, None, Some(Delete), Some(Delete), None),
        (Truncate, None, None, Some(Truncate), Some(Truncate), Some(Truncate)),
    ] {
        let seen = |is_replica, key| outcome(&large_payments(is_replica), payment(key, op, before, after));
        assert_eq!(
            [seen(false, 1), seen(true, 1), seen(true, 0)],
            [stream, keyed, keyless],
            "{op} {before:?} {after:?}"
        );
    }
}

/// The operation that a stream sink sees, or the code of the failure.
fn evaluate(filter: &str, rules: &Rules, change: Change) -> Result<Option<Op>, &'static str> {
    let rules = Rules { filter: Some(Filter::compile(filter).unwrap()), ..rules.clone() };
    let seen = Selection::new(rules).apply(change).map_err(|failure| failure.code)?;
    Ok(seen.map(|change| {
        assert!(change.op != Op::Insert || change.before.is_none());
        assert!(change.op != Op::Delete || change.after.is_none());
        change.op
    }))
}

#[test]
fn a_row_filter_shows_a_table_of_the_matching_rows() {
    use Op::*;
    let (small, large, blocked) = (Some((1, "new")), Some((500, "new")), Err("no_old_row"));
    for (op, before, after, expected) in [
        (Insert, None, large, Ok(Some(Insert))),
        (Insert, None, small, Ok(None)),
        (Snapshot, None, large, Ok(Some(Snapshot))),
        (Snapshot, None, small, Ok(None)),
        (Update, large, large, Ok(Some(Update))),
        (Update, small, large, Ok(Some(Insert))),
        (Update, large, small, Ok(Some(Delete))),
        (Update, small, small, Ok(None)),
        (Update, None, large, blocked),
        (Update, None, small, blocked),
        (Delete, large, None, Ok(Some(Delete))),
        (Delete, small, None, Ok(None)),
        (Delete, None, None, blocked),
        (Truncate, None, None, Ok(Some(Truncate))),
    ] {
        for key in [0, 1] {
            let change = || payment(key, op, before, after);
            assert_eq!(
                evaluate("row.amount > 100", &Rules::default(), change()),
                expected,
                "{op} {before:?} {after:?}"
            );
            let replica = Rules { is_replica: true, ..Rules::default() };
            assert_eq!(evaluate("row.amount > 100", &replica, change()), Ok(outcome(&large_payments(true), change())));
        }
    }
}

#[test]
fn the_key_decides_where_the_old_row_is_missing() {
    let tombstone = || Change { op: Op::Delete, after: None, ..insert(1, &[("id", Value::Int(1))]) };
    for (filter, passes) in [
        ("row.id == 1", Ok(true)),
        ("row.id == 2", Ok(false)),
        ("row.id == 2 && row.amount > 0", Ok(false)),
        ("row.amount > 0 && row.id == 2", Ok(false)),
        ("row.amount > 0 || row.id == 1", Ok(true)),
        ("(row.amount > 0 && row.id == 2) || row.id == 3", Ok(false)),
        ("row.amount > 0 && table == 'public.other'", Ok(false)),
        ("table != 'public.other' || row.amount > 0", Ok(true)),
        ("row.id == 1 && row.amount > 0", Err("no_old_row")),
        ("!has(row.amount) || row.amount > 0", Err("no_old_row")),
    ] {
        for change in [payment(1, Op::Update, None, Some((5, "new"))), payment(1, Op::Delete, None, None), tombstone()]
        {
            let expected = passes.map(|passes| passes.then_some(change.op));
            assert_eq!(evaluate(filter, &Rules::default(), change), expected, "{filter}");
        }
    }
}

#[test]
fn the_other_rules_see_a_change_as_the_row_filter_leaves_it() {
    use Op::*;
    let (small, large, paid) = (Some((1, "new")), Some((500, "new")), Some((500, "paid")));
    let all = Rules::default();
    let inserts = Rules { operations: Some(vec![Insert]), ..Rules::default() };
    let on_status = Rules { changed: Some(vec!["status".into()]), ..Rules::default() };
    for (rest, rules, op, before, after, expected) in [
        ("", &inserts, Update, small, large, Ok(Some(Insert))),
        ("", &inserts, Update, large, small, Ok(None)),
        ("", &inserts, Update, None, small, Ok(None)),
        ("", &inserts, Update, None, large, Err("no_old_row")),
        ("", &inserts, Delete, None, None, Ok(None)),
        ("", &on_status, Update, large, Some((600, "new")), Ok(None)),
        ("", &on_status, Update, small, large, Ok(Some(Insert))),
        ("", &on_status, Update, large, small, Ok(Some(Delete))),
        ("&& after.status == 'paid'", &all, Update, large, paid, Ok(Some(Update))),
        ("&& after.status == 'paid'", &all, Update, paid, large, Ok(None)),
        ("&& after.status == 'paid'", &all, Update, paid, small, Ok(Some(Delete))),
        ("&& after.status == 'paid'", &all, Delete, large, None, Ok(Some(Delete))),
        ("&& after.status == 'paid'", &all, Delete, small, None, Ok(None)),
        ("&& has(after.status)", &all, Delete, large, None, Ok(Some(Delete))),
        ("&& before == null", &all, Update, small, large, Ok(Some(Insert))),
        ("&& op == 'update'", &all, Update, large, paid, Ok(Some(Update))),
        ("&& op != 'delete'", &all, Update, large, small, Ok(None)),
        ("&& table == 'public.other'", &all, Truncate, None, None, Ok(None)),
        ("|| after.status == 'paid'", &all, Update, small, Some((1, "paid")), Ok(Some(Insert))),
        ("|| after.status == 'paid'", &all, Delete, small, None, Ok(None)),
        ("&& row.missing == 1", &all, Update, large, large, Err("filter")),
    ] {
        let seen = evaluate(&format!("row.amount > 100 {rest}"), rules, payment(1, op, before, after));
        assert_eq!(seen, expected, "{rest} {op} {before:?} {after:?}");
    }
}

#[test]
fn a_macros_variable_named_row_makes_no_row_filter() {
    let delete = payment(1, Op::Delete, Some((1, "new")), None);
    assert_eq!(evaluate("[after].exists(row, row.amount > 100)", &Rules::default(), delete), Ok(Some(Op::Delete)));
}

#[test]
fn tables_and_column_rules_match_either_name() {
    let mut routed = card("4000000000001234");
    let table = Arc::make_mut(&mut routed.table);
    table.alias = Some(TableId { name: "cards".into(), ..table.id.clone() });
    for name in ["public.cards", "public.payments"] {
        let seen = masking(false, &[(name, r#"{"exclude": ["cvv"]}"#)]).apply(routed.clone()).unwrap().unwrap();
        assert_eq!(seen.table.index_of("cvv"), None);
        let listed = || Patterns::from(List(vec![name.into()]));
        assert!(Selection::new(Rules { tables: Some(listed()), ..Rules::default() }).wants(&routed));
        assert!(!Selection::new(Rules { exclude_tables: listed(), ..Rules::default() }).wants(&routed));
    }
}

#[test]
fn changed_leaves_out_only_updates_that_are_known_to_be_idle() {
    let watching = |name: &str, rules| Rules { changed: Some(vec![name.into()]), ..rules };
    let update = |key, before, after| payment(key, Op::Update, before, Some(after));
    let (stream, replica) = (watching("status", Rules::default()), watching("status", large_payments(true)));
    for (rules, change, expected) in [
        (&stream, update(1, Some((1, "new")), (2, "new")), None),
        (&stream, update(1, Some((1, "new")), (1, "paid")), Some(Op::Update)),
        (&stream, update(1, None, (1, "new")), Some(Op::Update)),
        (&watching("state", Rules::default()), update(1, Some((1, "new")), (1, "new")), Some(Op::Update)),
        (&replica, update(1, Some((500, "new")), (600, "new")), None),
        (&replica, update(1, Some((1, "new")), (600, "new")), Some(Op::Update)),
        (&replica, update(1, Some((500, "new")), (1, "new")), Some(Op::Delete)),
        (&replica, update(0, Some((500, "new")), (600, "new")), Some(Op::Update)),
    ] {
        assert_eq!(outcome(rules, change.clone()), expected, "{change:?}");
    }
    assert!(kept(&decimal("1.50"), &decimal("1.5")) && kept(&Value::Float64(f64::NAN), &Value::Float64(f64::NAN)));
}

#[test]
fn a_replica_takes_both_halves_of_a_key_change_as_an_update() {
    let updates = |is_replica| Rules { operations: Some(vec![Op::Update]), is_replica, ..Rules::default() };
    for op in [Op::Delete, Op::Insert] {
        let half = Change { rekeyed: true, ..payment(1, op, None, None) };
        assert_eq!([outcome(&updates(true), half.clone()), outcome(&updates(false), half)], [Some(op), None]);
    }
}

#[test]
fn masks_hold_for_every_type() {
    let masked = |mask: Mask, value: &Value| mask.apply(value.clone(), hash_key().as_ref()).unwrap();
    for (value, last_four) in [
        (Value::text("4111 1111 1111 1234"), "****1234"),
        (Value::text("ÄÖÜäöüßé"), "****öüßé"),
        (Value::text("1234567"), "****"),
        (Value::text("12345      "), "****"),
        (Value::Int(4_111_111_111_111_234), "****1234"),
        (decimal("4111111111111234.00"), "****1234"),
        (Value::Bool(true), "****"),
        (Value::Float64(1234.56789), "****"),
        (Value::Date(Date(1)), "****"),
        (Value::Json(r#"{"cvv": 123}"#.into()), "****"),
        (Value::Bytes(b"4111111111111234".into()), "****"),
        (Value::Array(vec![Value::text("4111111111111234")]), "****"),
    ] {
        assert_eq!(masked(Mask::LastFour, &value), Value::text(last_four));
        assert_eq!(masked(Mask::Redact, &value), Value::text("[redacted]"));
        assert!(matches!(masked(Mask::Hash, &value), Value::Text(digest) if digest.len() == 64));
    }
    for mask in [Mask::Redact, Mask::LastFour, Mask::Hash] {
        [Value::Null, Value::Unchanged].iter().for_each(|absent| assert_eq!(masked(mask, absent), *absent));
    }
    // printf 42 | openssl dgst -sha256 -hmac 0123456789abcdef
    for number in [Value::Int(42), decimal("42.00"), Value::text("42")] {
        assert_eq!(
            masked(Mask::Hash, &number),
            Value::text("8d24a2a526d5f556469db8b6280e3a7b877a41155ca536be3a1f2a9d2be0eacd")
        );
    }
}

#[test]
fn an_id_gives_away_no_hidden_key_and_is_never_shared() {
    for rule in [
        r#"{"mask": {"number": "redact"}}"#,
        r#"{"mask": {"number": "last_four"}}"#,
        r#"{"exclude": ["number"]}"#,
        r#"{"include": ["cvv"]}"#,
    ] {
        let id = |number, offset| {
            let mut change = Change { op: Op::Snapshot, ..card(number) };
            change.origin.offset = Offset(offset);
            masking(false, &[("*", rule)]).apply(change).unwrap().unwrap().id()
        };
        assert_eq!(id("4000000000001234", 0), id("5000000000001234", 0), "{rule}");
        assert_ne!(id("4000000000001234", 0), id("5000000000001234", 1), "{rule}");
    }
}

#[test]
fn an_id_survives_a_resend_while_the_key_tells_rows_apart() {
    let id = |rule, offset| {
        let mut change = card("4000000000001234");
        change.origin.offset = Offset(offset);
        masking(false, &[("*", rule)]).apply(change).unwrap().unwrap().id()
    };
    let (clear, hashed) = (card("4000000000001234").id(), r#"{"mask": {"number": "hash"}}"#);
    assert_eq!(id(r#"{"exclude": ["cvv"]}"#, 9), clear);
    assert!(id(hashed, 0) == id(hashed, 9) && id(hashed, 0) != clear);
}

#[test]
fn overlapping_rules_show_only_what_all_allow() {
    let rules = [
        ("*", r#"{"mask": {"number": "hash", "cvv": "hash"}}"#),
        ("public.*", r#"{"mask": {"number": "last_four"}, "exclude": "cvv"}"#),
        ("public.other", r#"{"exclude": ["shop"], "unrelated_tables": "public.payments"}"#),
    ];
    let seen = masking(false, &rules).apply(card("4000000000001234")).unwrap().unwrap();
    assert_eq!(seen.after, Some(vec![Value::text("[redacted]"), Value::Int(1)]));
    assert_eq!(Some(seen.key), seen.after);
}

#[test]
fn a_rule_that_does_not_fit_blocks_rows_but_no_truncate() {
    for (is_replica, rule, cause) in [
        (false, r#"{"exclude": ["cvc"]}"#, r#"did you mean "cvv"?"#),
        (false, r#"{"include": ["Shop"]}"#, r#"no column "Shop""#),
        (false, r#"{"mask": {"pan": "redact"}}"#, r#"no column "pan""#),
        (true, r#"{"mask": {"number": "last_four"}}"#, r#"hides "number""#),
        (true, r#"{"exclude": ["shop"]}"#, r#"hides "shop""#),
    ] {
        let mut selection = masking(is_replica, &[("public.*", rule)]);
        for change in [card("1"), Change { op: Op::Delete, after: None, ..card("1") }] {
            let failure = selection.apply(change).unwrap_err();
            assert!(failure.class == Class::Blocked && failure.to_string().contains(cause), "{failure}");
        }
        let truncate = Change { op: Op::Truncate, after: None, ..insert(0, &[("id", Value::Null)]) };
        assert!(selection.apply(truncate).unwrap().is_some());
    }
}

#[test]
fn a_tombstone_is_masked_though_it_describes_only_the_key() {
    let tombstone = Change { op: Op::Delete, after: None, ..insert(1, &[("number", Value::Int(1))]) };
    let mut selection = masking(false, &[("*", r#"{"exclude": ["cvv"], "mask": {"number": "redact"}}"#)]);
    assert_eq!(selection.apply(tombstone).unwrap().unwrap().key, [Value::text("[redacted]")]);
}

#[test]
fn a_row_filter_on_a_table_holds_under_its_other_names() {
    let filter = r#"table != "public.orders" || row.amount > 100"#;
    let seen = |name: &str, alias: Option<&str>, amount| {
        let mut change = payment(1, Op::Snapshot, None, Some((amount, "new")));
        let id = |name: &str| TableId { name: name.into(), ..change.table.id.clone() };
        change.table = Arc::new(Table { id: id(name), alias: alias.map(id), ..Table::clone(&change.table) });
        evaluate(filter, &Rules::default(), change)
    };
    assert_eq!(seen("all_orders", Some("orders"), 1), Ok(None));
    assert_eq!(seen("orders_p2026", None, 1), Err("partitioned_table"));
    assert_eq!(seen("orders_p2026", None, 500), Ok(Some(Op::Snapshot)));
    assert_eq!(seen("orders_notes", None, 1), Ok(Some(Op::Snapshot)));
}
