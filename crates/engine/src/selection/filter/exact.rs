//! The `decimal` type of filters.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt;

use cel::ExecutionError;
use cel::common::traits::Negator;
use cel::common::types::{CelDouble, CelInt, CelUInt, Kind, Type};
use cel::common::value::{StaticVal, Val};
use deltafan_core::Decimal;
use num_bigint::{BigInt, Sign};

pub static DECIMAL_TYPE: Type = Type::simple_type(Kind::Opaque, "decimal");

/// The finite number `digits × 10^-scale`.
#[derive(Clone, Debug)]
pub struct Exact {
    digits: BigInt,
    scale: u32,
}

impl Exact {
    /// NaN and the infinities exist only as doubles.
    pub fn value_of(decimal: &Decimal) -> Box<dyn Val> {
        match Self::parse(decimal.as_str()) {
            Some(exact) => Box::new(exact),
            None => Box::new(CelDouble::from(decimal.as_str().parse().unwrap_or(f64::NAN))),
        }
    }

    /// Any finite number. A double counts as the digits that it prints, so that 0.1 is a tenth.
    pub fn of(value: &dyn Val) -> Option<Self> {
        let whole = |digits| Self { digits, scale: 0 };
        (value.downcast_ref::<Self>().cloned())
            .or_else(|| Some(whole((*value.downcast_ref::<CelInt>()?.inner()).into())))
            .or_else(|| Some(whole((*value.downcast_ref::<CelUInt>()?.inner()).into())))
            .or_else(|| Self::parse(&value.downcast_ref::<CelDouble>()?.inner().to_string()))
    }

    fn parse(plain: &str) -> Option<Self> {
        let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
        Some(Self { digits: [whole, fraction].concat().parse().ok()?, scale: fraction.len().try_into().ok()? })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.digits_beside(other).cmp(&other.digits_beside(self))
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self { digits: self.digits_beside(other) + other.digits_beside(self), scale: self.scale.max(other.scale) }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn times(&self, other: &Self) -> Self {
        Self { digits: &self.digits * &other.digits, scale: self.scale + other.scale }
    }

    /// Rounded toward zero, if that fits.
    pub fn to_int(&self) -> Option<i64> {
        (&self.digits / BigInt::from(10).pow(self.scale)).try_into().ok()
    }

    pub fn to_double(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    fn negated(&self) -> Self {
        Self { digits: -&self.digits, scale: self.scale }
    }

    /// The digits at the finer of the two scales.
    fn digits_beside(&self, other: &Self) -> BigInt {
        &self.digits * BigInt::from(10).pow(other.scale.saturating_sub(self.scale))
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (negative, digits) = (self.digits.sign() == Sign::Minus, self.digits.magnitude().to_string());
        match Decimal::from_digits(negative, &digits, self.scale.into()) {
            Some(plain) => plain.fmt(f),
            None => write!(f, "{}e-{}", self.digits, self.scale),
        }
    }
}

impl Val for Exact {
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

impl StaticVal for Exact {}

impl Negator for Exact {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(self.negated()))
    }
}
