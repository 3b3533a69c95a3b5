//! CEL's comparisons and arithmetic, by value across integers, decimals and doubles.

use std::cmp::Ordering;

use crate::Decimal;
use cel::common::ast::operators as symbol;
use cel::common::functions::Function;
use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelString, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::decimal::{CelDecimal, DECIMAL_TYPE};
use super::row::ROW_TYPE;

pub const DECIMAL: &str = "decimal";

type Outcome<T> = Result<T, ExecutionError>;

const OPERATORS: [(&str, Function); 11] = [
    (symbol::EQUALS, |args| test(&args, equal)),
    (symbol::NOT_EQUALS, |args| test(&args, |a, b| Ok(!equal(a, b)?))),
    (symbol::LESS, |args| test(&args, |a, b| Ok(order(a, b)?.is_lt()))),
    (symbol::LESS_EQUALS, |args| test(&args, |a, b| Ok(order(a, b)?.is_le()))),
    (symbol::GREATER, |args| test(&args, |a, b| Ok(order(a, b)?.is_gt()))),
    (symbol::GREATER_EQUALS, |args| test(&args, |a, b| Ok(order(a, b)?.is_ge()))),
    (symbol::IN, |args| test(&args, is_in)),
    (symbol::ADD, |args| Arithmetic::Add.apply(&args)),
    (symbol::SUBSTRACT, |args| Arithmetic::Subtract.apply(&args)),
    (symbol::MULTIPLY, |args| Arithmetic::Multiply.apply(&args)),
    (symbol::DIVIDE, |args| Arithmetic::Divide.apply(&args)),
];

const CONVERSIONS: [(&str, Function); 3] = [
    ("int", |args| convert(&args, "int", |exact| exact.to_int().map(CelInt::from))),
    ("double", |args| convert(&args, "double", |exact| Some(CelDouble::from(exact.to_double())))),
    ("string", |args| convert(&args, "string", |exact| Some(CelString::from(exact.to_string())))),
];

pub fn declare(environment: &mut Env) -> Result<(), DeclarationError> {
    for (operator, function) in OPERATORS {
        environment.add_overload(&name_for(operator), operator, vec![DYN_TYPE, DYN_TYPE], function)?;
    }
    for (name, function) in CONVERSIONS {
        environment.add_overload(name, &format!("decimal_to_{name}"), vec![DECIMAL_TYPE.to_owned()], function)?;
    }
    environment.add_overload(DECIMAL, DECIMAL, vec![DYN_TYPE], decimal)
}

/// The function that takes an operator's place, if one does.
pub fn replacement(operator: &str) -> Option<String> {
    OPERATORS.iter().any(|(known, _)| *known == operator).then(|| name_for(operator))
}

fn name_for(operator: &str) -> String {
    format!("exact {operator}")
}

fn operands<'a, 'b, 'v, const N: usize>(args: &'a [CowVal<'b, 'v>]) -> Outcome<[&'a (dyn Val + 'v); N]> {
    let args: &[_; N] = args.try_into().map_err(|_| ExecutionError::invalid_argument_count(N, args.len()))?;
    Ok(args.each_ref().map(CowVal::as_ref))
}

fn mismatch(operator: &str, a: &dyn Val, b: &dyn Val) -> ExecutionError {
    ExecutionError::no_such_overload(operator, vec![a.get_type().name().into(), b.get_type().name().into()])
}

fn test<'b, 'v>(args: &[CowVal<'b, 'v>], holds: fn(&dyn Val, &dyn Val) -> Outcome<bool>) -> Outcome<CowVal<'b, 'v>> {
    let [a, b] = operands(args)?;
    Ok(CowVal::owned(CelBool::from(holds(a, b)?)))
}

fn is_number(value: &dyn Val) -> bool {
    matches!(value.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double) || *value.get_type() == DECIMAL_TYPE
}

fn double_of(value: &dyn Val) -> Option<f64> {
    value.downcast_ref::<CelDouble>().map(|double| *double.inner()).or_else(|| Some(CelDecimal::of(value)?.to_double()))
}

/// It is `None` if either is NaN.
fn order_of_numbers(a: &dyn Val, b: &dyn Val) -> Option<Ordering> {
    match (CelDecimal::of(a), CelDecimal::of(b)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        // Beside an infinity, one finite number is as good as another.
        (Some(_), None) => 0_f64.partial_cmp(&double_of(b)?),
        (None, Some(_)) => double_of(a)?.partial_cmp(&0.0),
        (None, None) => double_of(a)?.partial_cmp(&double_of(b)?),
    }
}

fn order(a: &dyn Val, b: &dyn Val) -> Outcome<Ordering> {
    let order = match is_number(a) && is_number(b) {
        true => order_of_numbers(a, b),
        false => a.as_comparer().and_then(|a| a.compare(b).ok()),
    };
    order.ok_or_else(|| mismatch("<, <=, > or >=", a, b))
}

fn equal(a: &dyn Val, b: &dyn Val) -> Outcome<bool> {
    if is_number(a) && is_number(b) {
        return Ok(order_of_numbers(a, b).is_some_and(Ordering::is_eq));
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelList>(), b.downcast_ref::<CelList>()) {
        let pairs = a.iter().zip(b.iter());
        return Ok(a.len() == b.len() && !any(pairs, |(a, b)| Ok(!equal(a.as_ref(), b.as_ref())?))?);
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelMap>(), b.downcast_ref::<CelMap>()) {
        let differs = any(a.iter(), |(key, a)| b.get(key).map_or(Ok(true), |b| Ok(!equal(a.as_ref(), b.as_ref())?)));
        return Ok(a.len() == b.len() && !differs?);
    }
    // CEL would call these unequal, and rows would go missing without a word. A connector may send numbers as text.
    let clash = |a: &dyn Val, b: &dyn Val| match b.get_type().kind() {
        Kind::NullType => false,
        Kind::String if is_number(a) => true,
        _ => *a.get_type() == ROW_TYPE,
    };
    if clash(a, b) || clash(b, a) { Err(mismatch("==, != or in", a, b)) } else { Ok(a.equals(b)) }
}

fn is_in(item: &dyn Val, collection: &dyn Val) -> Outcome<bool> {
    match collection.downcast_ref::<CelList>() {
        Some(list) => any(list.iter(), |member| equal(item, member.as_ref())),
        None => collection.as_container().ok_or_else(|| mismatch("in or has", item, collection))?.contains(item),
    }
}

/// As with `||`, one that holds outweighs others that fail.
fn any<T>(items: impl Iterator<Item = T>, holds: impl Fn(T) -> Outcome<bool>) -> Outcome<bool> {
    let mut so_far = Ok(false);
    for item in items {
        match holds(item) {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            failed => so_far = failed,
        }
    }
    so_far
}

#[derive(Clone, Copy)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Arithmetic {
    fn apply<'b, 'v>(self, args: &[CowVal<'b, 'v>]) -> Outcome<CowVal<'b, 'v>> {
        let [a, b] = operands(args)?;
        let has = |wanted: Kind| [a, b].iter().any(|operand| operand.get_type().kind() == wanted);
        if !is_number(a) || !is_number(b) || !has(DECIMAL_TYPE.kind()) {
            return self.as_in_cel(a, b);
        }
        let exact = CelDecimal::of(a).zip(CelDecimal::of(b)).filter(|_| !has(Kind::Double));
        let exact = exact.and_then(|(a, b)| match self {
            Self::Add => Some(a.plus(b)),
            Self::Subtract => Some(a.minus(b)),
            Self::Multiply => Some(a.times(b)),
            Self::Divide => a.divided_by(&b),
        });
        if let Some(exact) = exact {
            return Ok(CowVal::owned(exact));
        }
        // The quotient has no end, or an operand is a double and so inexact already.
        let [a, b] = [a, b].map(|number| CelDouble::from(double_of(number).unwrap_or(f64::NAN)));
        self.as_in_cel(&a, &b)
    }

    fn as_in_cel<'b, 'v>(self, a: &(dyn Val + 'v), b: &(dyn Val + 'v)) -> Outcome<CowVal<'b, 'v>> {
        let result = match self {
            Self::Add => a.as_adder().map(|a| a.add(b)),
            Self::Subtract => a.as_subtractor().map(|a| a.sub(b)),
            Self::Multiply => a.as_multiplier().map(|a| a.mul(b)),
            Self::Divide => a.as_divider().map(|a| a.div(b)),
        };
        Ok(CowVal::Owned(result.ok_or_else(|| mismatch("+, -, * or /", a, b))??.into_owned()))
    }
}

fn refused(function: &str) -> ExecutionError {
    ExecutionError::function_error(function, "the value cannot be converted")
}

fn convert<'b, 'v, T: Val + 'v>(
    args: &[CowVal<'b, 'v>],
    function: &str,
    conversion: fn(&CelDecimal) -> Option<T>,
) -> Outcome<CowVal<'b, 'v>> {
    let [value] = operands(args)?;
    value.downcast_ref::<CelDecimal>().and_then(conversion).map(CowVal::owned).ok_or_else(|| refused(function))
}

fn decimal<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<CowVal<'b, 'v>> {
    let [value] = operands(&args)?;
    let number = match value.downcast_ref::<CelString>() {
        Some(text) => Decimal::parse(text.inner()).map(|decimal| CowVal::Owned(CelDecimal::value_of(&decimal))),
        None => CelDecimal::of(value).map(CowVal::owned),
    };
    number.ok_or_else(|| refused(DECIMAL))
}
