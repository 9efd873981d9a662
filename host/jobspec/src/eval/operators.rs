//! Arithmetic, comparison and logic.

use std::cmp::Ordering;

use hcl_edit::expr::{BinaryOp, BinaryOperator, UnaryOp, UnaryOperator};

use super::Evaluator;
use crate::error::{Problem, Result};
use crate::value::Value;

impl Evaluator<'_> {
    pub(super) fn unary(&mut self, operation: &UnaryOp) -> Result<Value> {
        self.value_as(&operation.expr, |value| match operation.operator.value() {
            UnaryOperator::Not => Ok(Value::Bool(!value.bool()?)),
            UnaryOperator::Neg => subtract(&Value::Integer(0), value),
        })
    }

    pub(super) fn binary(&mut self, operation: &BinaryOp) -> Result<Value> {
        use BinaryOperator::*;
        let BinaryOp { lhs_expr, operator, rhs_expr, .. } = operation;
        let operator = *operator.value();
        let operand: fn(&Value) -> Result<Value> = match operator {
            Eq | NotEq => |value| Ok(value.clone()),
            And | Or => |value| value.bool().map(Value::Bool),
            _ => Value::number,
        };
        let left = self.value_as(lhs_expr, operand)?;
        if matches!((operator, &left), (And, Value::Bool(false)) | (Or, Value::Bool(true))) {
            return Ok(left);
        }
        let right = self.value_as(rhs_expr, operand)?;
        let ordered =
            |test: fn(Ordering) -> bool| compare(&left, &right).map(test).map(Value::Bool);
        match operator {
            And | Or => Ok(right),
            Eq => Ok(Value::Bool(left == right)),
            NotEq => Ok(Value::Bool(left != right)),
            Less => ordered(Ordering::is_lt),
            LessEq => ordered(Ordering::is_le),
            Greater => ordered(Ordering::is_gt),
            GreaterEq => ordered(Ordering::is_ge),
            Plus => add(&left, &right),
            Minus => subtract(&left, &right),
            Mul => arithmetic(&left, &right, i128::checked_mul, |a, b| a * b),
            Div | Mod if right == Value::Integer(0) => Err(Problem::new("division by zero")),
            Div => {
                let exact = |a: i128, b| (a.checked_rem(b)? == 0).then(|| a / b);
                arithmetic(&left, &right, exact, |a, b| a / b)
            }
            Mod => arithmetic(&left, &right, i128::checked_rem, |a, b| a % b),
        }
    }
}

pub(super) fn add(left: &Value, right: &Value) -> Result<Value> {
    arithmetic(left, right, i128::checked_add, |a, b| a + b)
}

pub(super) fn subtract(left: &Value, right: &Value) -> Result<Value> {
    arithmetic(left, right, i128::checked_sub, |a, b| a - b)
}

pub(super) fn compare(left: &Value, right: &Value) -> Result<Ordering> {
    Ok(match (left.number()?, right.number()?) {
        (Value::Integer(left), Value::Integer(right)) => left.cmp(&right),
        (left, right) => left.float()?.total_cmp(&right.float()?),
    })
}

/// Exact for whole numbers, as long as `exact` has an answer.
fn arithmetic(
    left: &Value,
    right: &Value,
    exact: fn(i128, i128) -> Option<i128>,
    rounded: fn(f64, f64) -> f64,
) -> Result<Value> {
    if let (Value::Integer(left), Value::Integer(right)) = (left.number()?, right.number()?)
        && let Some(result) = exact(left, right)
    {
        return Ok(Value::Integer(result));
    }
    Value::computed(rounded(left.float()?, right.float()?))
}
