// Package refusal holds the wording of the state machine's refusals. The state machine
// names a reason, by calling its function, and passes values. Only this package knows
// the sentence, and the ferry command or flag that it recommends.
//
// Each function returns a *fault.Error. No text here is replicated state, so any may be
// reworded, with one exception: LevelTwoNotPending is a stored format.
package refusal
