package httpapi

import (
	"net/http"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// UserPath is the parameter of a route under one user.
type UserPath struct {
	User string `path:"user" example:"shop"`
}

type newUser struct {
	Name   string `json:"name" example:"shop" doc:"It is also the access key."`
	Secret string `json:"secret,omitempty" doc:"Without it, a secret is made up, and shown once in the reply."`
}

type rotateRequest struct {
	UserPath
	Body struct {
		Secret string   `json:"secret,omitempty" doc:"Without it, a secret is made up, and shown once in the reply."`
		Grace  duration `json:"grace,omitzero" doc:"How much longer the old secret works."`
	}
}

type grantChoice struct {
	Right  right     `json:"right"`
	Topics string    `json:"topics,omitempty" doc:"A pattern, in which * stands for any text. Only monitor has none."`
	Groups narrowing `json:"groups,omitzero" doc:"A pattern. A grant to consume needs one. Without it, a revoke takes the grant whatever its groups."`
}

type grantRequest struct {
	UserPath
	Body grantChoice
}

type userList struct {
	Users []views.User `json:"users"`
	More
}

func userRoutes(r *router) {
	add(r, route{id: "list-users", pattern: "GET /v1/users", summary: "List the users and their grants, by name"},
		func(c *call, in *Paging) (userList, error) {
			users, more, err := byName(c, *in, func(page *apipb.Page) ([]*apipb.User, error) {
				reply, err := c.admin.ListUsers(c, page)
				return reply.GetUsers(), err
			})
			return userList{views.Each(users, views.NewUser), more}, err
		})
	add(r, route{id: "create-user", pattern: "POST /v1/users", summary: "Add a user", status: http.StatusCreated},
		func(c *call, in *struct{ Body newUser }) (views.User, error) {
			return viewed(views.NewUser)(c.admin.CreateUser(c, &apipb.CreateUserRequest{Name: in.Body.Name, Secret: in.Body.Secret}))
		})
	add(r, route{id: "delete-user", pattern: "DELETE /v1/users/{user}", summary: "Remove a user"},
		func(c *call, in *UserPath) (deleted, error) {
			_, err := c.admin.DeleteUser(c, &apipb.Name{Name: in.User})
			return deleted{Name: in.User, Deleted: true}, err
		})
	add(r, route{id: "rotate-secret", pattern: "POST /v1/users/{user}/rotate", summary: "Give a user a new secret"},
		func(c *call, in *rotateRequest) (views.User, error) {
			return viewed(views.NewUser)(c.admin.RotateSecret(c, &apipb.RotateRequest{Name: in.User, Secret: in.Body.Secret, GraceMs: in.Body.Grace.or(0)}))
		})
	add(r, route{id: "grant", pattern: "POST /v1/users/{user}/grant", summary: "Let a user send, consume, administer or monitor"}, changeGrant(false))
	add(r, route{id: "revoke", pattern: "POST /v1/users/{user}/revoke", summary: "Take a grant from a user"}, changeGrant(true))
}

func changeGrant(revoke bool) func(*call, *grantRequest) (views.User, error) {
	return func(c *call, in *grantRequest) (views.User, error) {
		grant := &apipb.Grant{Right: *in.Body.Right.value, Topics: in.Body.Topics, Groups: in.Body.Groups.or("")}
		return viewed(views.NewUser)(c.admin.ChangeGrant(c, &apipb.GrantRequest{Name: in.User, Grant: grant, Revoke: revoke}))
	}
}
