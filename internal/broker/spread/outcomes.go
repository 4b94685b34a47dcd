package spread

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/broker/widepoll"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Any is the outcome of a call for which one shard is enough. A refusal by any is a refusal still.
func Any(errs []error) error {
	for _, err := range errs {
		if err != nil && !widepoll.Troubled(err) {
			return err
		}
	}
	if slices.Contains(errs, nil) {
		return nil
	}
	return gravest(errs...)
}

// gravest returns the first error, or one that leaves its outcome open: another would promise that nothing was done.
func gravest(errs ...error) error {
	if at := slices.IndexFunc(errs, func(err error) bool { return fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN }); at >= 0 {
		return errs[at]
	}
	return cmp.Or(errs...)
}

// All is the outcome of a change that every shard must make. A shard that had none to make answers nil.
func All(answers []*apipb.Empty, errs []error) error {
	changed := false
	for i, answer := range answers {
		changed = changed || answer != nil && errs[i] == nil
	}
	return inPart(gravest(errs...), changed)
}

// Removal is All for something that only some shards may have had.
func Removal(errs []error) error {
	removed := slices.Contains(errs, nil)
	failure := gravest(slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return fault.CodeOf(err) == apipb.Code_NOT_FOUND })...)
	if failure != nil || removed {
		return inPart(failure, removed)
	}
	return errs[0]
}

// inPart keeps one shard's trouble from promising that nothing was done.
func inPart(err error, changed bool) error {
	if changed && widepoll.Troubled(err) {
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "only some shards may have made the change (%v); it is safe to repeat", err)
	}
	return err
}
