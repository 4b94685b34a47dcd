package fsm

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

func TestAUserPastTheLimitIsRefused(t *testing.T) {
	r := newRig(t, 1<<20)
	for i := range access.Users - 1 {
		r.state.Users.All()[fmt.Sprint(i)] = &statepb.User{Name: fmt.Sprint(i)}
	}
	for _, step := range []struct {
		name string
		want apipb.Code
	}{{"last", apipb.Code_CODE_UNSPECIFIED}, {"extra", apipb.Code_LIMIT_REACHED}} {
		create := &statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: &apipb.CreateUserRequest{Name: step.name}}}
		if err := r.handlers.users.change(create, &statepb.Result{}); fault.CodeOf(err) != step.want {
			t.Fatalf("user %s gave %v", step.name, err)
		}
	}
	if page := r.Users(&apipb.Page{}); len(page) != access.UsersInPage {
		t.Fatalf("a page has %d users", len(page))
	}
}
