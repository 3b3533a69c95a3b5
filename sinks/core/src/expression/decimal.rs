//! The `decimal` type of expressions.

use std::any::Any;
use std::fmt;

use crate::Decimal;
use bigdecimal::{BigDecimal, Signed, ToPrimitive, Zero};
use cel::ExecutionError;
use cel::common::traits::Negator;
use cel::common::types::{CelDouble, CelInt, CelUInt, Kind, Type};
use cel::common::value::{StaticVal, Val};

pub static DECIMAL_TYPE: Type = Type::simple_type(Kind::Opaque, "decimal");

/// A finite number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CelDecimal(BigDecimal);

impl CelDecimal {
    /// NaN and the infinities exist only as doubles.
    pub fn value_of(decimal: &Decimal) -> Box<dyn Val> {
        match decimal.as_str().parse() {
            Ok(number) => Box::new(Self(number)),
            Err(_) => Box::new(CelDouble::from(decimal.as_str().parse().unwrap_or(f64::NAN))),
        }
    }

    /// Any finite number. A double counts as the digits that it prints, so that 0.1 is a tenth.
    pub fn of(value: &dyn Val) -> Option<Self> {
        (value.downcast_ref::<Self>().cloned())
            .or_else(|| Some(Self(value.downcast_ref::<CelInt>()?.inner().into())))
            .or_else(|| Some(Self(value.downcast_ref::<CelUInt>()?.inner().into())))
            .or_else(|| value.downcast_ref::<CelDouble>()?.inner().to_string().parse().ok().map(Self))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    /// The crate's own subtraction of a zero loses that zero's scale, which `string()` would show.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0 + -other.0)
    }

    /// The scales add up, as in SQL. The crate's own product loses the scale of a factor such as 1.0.
    pub fn times(self, other: Self) -> Self {
        let scale = self.0.fractional_digit_count() + other.0.fractional_digit_count();
        Self((self.0 * other.0).with_scale(scale))
    }

    /// The quotient, if it has an end.
    pub fn divided_by(&self, other: &Self) -> Option<Self> {
        let quotient = (!other.0.is_zero()).then(|| &self.0 / &other.0)?;
        (&quotient * &other.0 == self.0).then_some(Self(quotient))
    }

    /// Rounded toward zero, if that fits.
    pub fn to_int(&self) -> Option<i64> {
        self.0.to_i64()
    }

    /// The nearest double, which the crate's own conversion does not promise.
    pub fn to_double(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }
}

/// Plain notation, as far as a column's value may go.
impl fmt::Display for CelDecimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, scale) = self.0.as_bigint_and_scale();
        match Decimal::from_digits(digits.is_negative(), &digits.magnitude().to_string(), scale) {
            Some(plain) => plain.fmt(f),
            None => write!(f, "{digits}e-{scale}"),
        }
    }
}

impl Val for CelDecimal {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DECIMAL_TYPE
    }

    fn as_negator<'b, 'v>(&'b self) -> Option<&'b (dyn Negator + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for CelDecimal {}

impl Negator for CelDecimal {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(Self(-&self.0)))
    }
}
