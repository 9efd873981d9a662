//! Functions on numbers.

use std::cmp::Ordering;

use super::{ANY, Call, Function};
use crate::error::{Problem, Result};
use crate::eval::operators::{add, compare, subtract};
use crate::value::{VALUE_WEIGHT, Value};

const ZERO: Value = Value::Integer(0);
/// As in Nomad.
const MAX_RANGE: usize = 1024;

pub(super) const ALL: &[Function] = &[
    Function("abs", 1..=1, |call| match compare(&call.arguments[0], &ZERO)? {
        Ordering::Less => subtract(&ZERO, &call.arguments[0]),
        _ => call.arguments[0].number(),
    }),
    Function("ceil", 1..=1, |call| round(call, f64::ceil)),
    Function("floor", 1..=1, |call| round(call, f64::floor)),
    Function("log", 2..=2, |call| of_floats(call, f64::log)),
    Function("max", 1..=ANY, |call| extreme(call, Ordering::Greater)),
    Function("min", 1..=ANY, |call| extreme(call, Ordering::Less)),
    Function("parseint", 2..=2, parseint),
    Function("pow", 2..=2, |call| of_floats(call, f64::powf)),
    Function("range", 1..=3, range),
    Function("signum", 1..=1, |call| {
        Ok(Value::Integer(compare(&call.arguments[0], &ZERO)? as i128))
    }),
];

fn round(call: &Call<'_>, round: fn(f64) -> f64) -> Result<Value> {
    match call.arguments[0].number()? {
        Value::Float(float) => Value::from_float(round(float)),
        whole => Ok(whole),
    }
}

fn of_floats(call: &Call<'_>, function: fn(f64, f64) -> f64) -> Result<Value> {
    Value::computed(function(call.arguments[0].float()?, call.arguments[1].float()?))
}

fn extreme(call: &Call<'_>, wanted: Ordering) -> Result<Value> {
    call.arguments.iter().try_fold(call.arguments[0].number()?, |best, next| {
        if compare(next, &best)? == wanted { next.number() } else { Ok(best) }
    })
}

fn parseint(call: &mut Call<'_>) -> Result<Value> {
    let base = call.count(1)?;
    if !(2..=36).contains(&base) {
        return Err(Problem::unsupported("the base must be from 2 to 36"));
    }
    let parsed = i128::from_str_radix(&call.text(0)?, base as u32);
    parsed.map(Value::Integer).map_err(|_| Problem::new(format!("not a number in base {base}")))
}

fn range(call: &mut Call<'_>) -> Result<Value> {
    let (mut next, end) = match call.arguments {
        [start, end, ..] => (start.number()?, end),
        _ => (ZERO, &call.arguments[0]),
    };
    let direction = compare(end, &next)?;
    let step = call.arguments.get(2).cloned().unwrap_or(Value::Integer(direction as i128));
    if direction.is_ne() && compare(&step, &ZERO)? != direction {
        return Err(Problem::new("the step never reaches the end"));
    }
    let mut items = Vec::new();
    while direction.is_ne() && compare(end, &next)? == direction {
        if items.len() == MAX_RANGE {
            return Err(Problem::new(format!("a range has at most {MAX_RANGE} values")));
        }
        call.budget.spend(VALUE_WEIGHT)?;
        let after = add(&next, &step)?;
        items.push(std::mem::replace(&mut next, after));
    }
    Ok(Value::from_iter(items))
}
