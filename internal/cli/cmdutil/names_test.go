package cmdutil

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// userPages pages through sorted user names, as the cluster does.
type userPages struct {
	apipb.AdminClient
	names []string
}

func (u userPages) ListUsers(_ context.Context, page *apipb.Page, _ ...grpc.CallOption) (*apipb.UserList, error) {
	list := new(apipb.UserList)
	for _, name := range u.names {
		if name > page.After && len(list.Users) < access.UsersInPage {
			list.Users = append(list.Users, &apipb.User{Name: name})
		}
	}
	return list, nil
}

func TestCompletionFindsAUserBeyondTheFirstPage(t *testing.T) {
	var names []string
	for i := range access.UsersInPage {
		names = append(names, fmt.Sprintf("app-%03d", i))
	}
	cluster := &adminclient.Client{AdminClient: userPages{names: append(names, "shop")}}
	if got := UserNames(t.Context(), cluster, "s"); !slices.Contains(got, "shop") {
		t.Errorf("for the prefix s, got %v", got)
	}
}
