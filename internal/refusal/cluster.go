package refusal

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// EmptyCommand refuses to propose a command that has no kind.
func EmptyCommand() error { return fault.New(apipb.Code_INTERNAL, "a command has no kind") }

// UnknownCommand refuses to propose a command that this program cannot apply.
func UnknownCommand() error {
	return fault.New(apipb.Code_UNSUPPORTED, "the leader does not know this command; upgrade it")
}

// StaleTerm refuses a leader's own command that reached the log in another term.
func StaleTerm(decided, logged uint64) error {
	return fault.New(apipb.Code_NOT_LEADER, "a command decided in term %d reached the log in term %d", decided, logged)
}

// ClusterLevelTooLow refuses a command that the named members could not apply.
func ClusterLevelTooLow(needed, level uint32, behind []string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "this needs feature level %d, and the cluster is at %d; upgrade or remove: %s",
		needed, level, strings.Join(behind, ", "))
}

// MemberLevelTooLow refuses a node that could not apply the cluster's commands.
func MemberLevelTooLow(name string, own, cluster uint32) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "node %s knows feature level %d, and the cluster is at %d; upgrade the node", fault.Quote(name), own, cluster)
}

// MemberNameTaken refuses a second node of one name.
func MemberNameTaken(name string) error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "another node is named %s; remove it with `ferry cluster remove`, or choose another --name", fault.Quote(name))
}

// FirstUserExists refuses to bootstrap a cluster that has users.
func FirstUserExists() error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "the cluster has users already; see `ferry user list`")
}

// UserExists refuses to create a user twice.
func UserExists(name string) error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "user %q exists already; `ferry user rotate %s` gives it a new secret", name, name)
}

// TooManyUsers refuses a user past the cluster's limit.
func TooManyUsers(count int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d users, which is the limit; remove one with `ferry user remove`", count)
}

// UserNotFound refuses a name that no user has.
func UserNotFound(name string) error {
	return fault.New(apipb.Code_NOT_FOUND, "user %q does not exist; see `ferry user list`", name)
}
