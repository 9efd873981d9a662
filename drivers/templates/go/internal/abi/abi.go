// Package abi converts between the contract's results and Go's errors.
package abi

import (
	"errors"
	"fmt"

	wit "go.bytecodealliance.org/pkg/wit/types"

	types "example.com/driver/imports/outrigger_driver_types"
)

// Result is what a call of the contract returns.
type Result[T any] = wit.Result[T, types.Error]

// Error is one of the contract's four errors. None of them means that the task has ended.
type Error struct{ Value types.Error }

func (e Error) Error() string {
	switch e.Value.Tag() {
	case types.Error_Invalid:
		return e.Value.Invalid()
	case types.Error_Unavailable:
		return e.Value.Unavailable()
	case types.Error_Denied:
		return e.Value.Denied()
	default:
		return e.Value.Failed()
	}
}

// Invalid says that the task's configuration is wrong, so that it is not tried again.
func Invalid(format string, args ...any) error {
	return Error{types.MakeErrorInvalid(fmt.Sprintf(format, args...))}
}

// CannotTell has the host ask again: a failure to look says nothing about the task.
// A denial stays one.
func CannotTell(err error) error {
	var known Error
	if errors.As(err, &known) && known.Value.Tag() == types.Error_Denied {
		return err
	}
	return Error{types.MakeErrorUnavailable(err.Error())}
}

// Value unpacks what the host returned.
func Value[T any](result Result[T]) (T, error) {
	if result.IsErr() {
		var none T
		return none, Error{result.Err()}
	}
	return result.Ok(), nil
}

// Check is Value for a call that returns nothing.
func Check(result Result[wit.Unit]) error {
	_, err := Value(result)
	return err
}

// Return packs an answer for the host. An error that is no [Error] becomes `failed`.
func Return[T any](value T, err error) Result[T] {
	var known Error
	switch {
	case err == nil:
		return wit.Ok[T, types.Error](value)
	case errors.As(err, &known):
		return wit.Err[T](known.Value)
	default:
		return wit.Err[T](types.MakeErrorFailed(err.Error()))
	}
}

// Done is Return for a call that returns nothing.
func Done(err error) Result[wit.Unit] {
	return Return(wit.Unit{}, err)
}
