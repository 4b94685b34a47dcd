package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// memberView is the result of init and join.
type memberView struct {
	Name      string `json:"name"`
	ClusterID string `json:"cluster_id"`
	// Already is true if the node was in the cluster before the command.
	Already bool `json:"already"`
	// AccessKey and Secret are set when init creates a secured cluster's first administrator.
	AccessKey string `json:"access_key,omitempty"`
	Secret    string `json:"secret,omitempty"`
}

func initCommand(env *cmdutil.Env) *cobra.Command {
	var wait time.Duration
	var secretOut string
	cmd := &cobra.Command{
		Use: "init", Short: "Make the node at --server a one-node cluster",
		Long: `Make the node at --server a one-node cluster. It is safe to repeat. Given several
servers, it initialises the first, unless one of them is in a cluster already.
On a node that runs with --join, it only waits for the cluster that forms itself.

A secured node takes this only with --tls-cert. If its cluster has no users, this
makes the user admin, and prints its secret once.`,
		Example: cmdutil.Examples("ferry cluster init --server 127.0.0.1:8081 --wait 30s"),
	}
	flagtype.Duration.Var(cmd.Flags(), &wait, "wait", "", "keep trying this long while the node starts")
	flagtype.FilePath.Var(cmd.Flags(), &secretOut, "secret-out", "", cmdutil.SecretOutUsage)
	return env.Online(cmd, func(ctx context.Context, _ *adminclient.Client, _ []string) error {
		cluster, err := env.DialWithoutUser(env.Servers...)
		if err != nil {
			return err
		}
		defer cluster.Close()
		first := &firstUser{secretOut: secretOut}
		return retryUntilReady(ctx, wait, func() error { return initialise(ctx, env, cluster, first) })
	})
}

func initialise(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, first *firstUser) error {
	identity, err := cluster.Identify(ctx, &apipb.Empty{})
	if fault.CodeOf(err) == apipb.Code_UNAUTHENTICATED && env.CertFiles().Cert == "" {
		return errNeedsCertificate
	} else if err != nil {
		return err
	}
	already := identity.ClusterId != ""
	// Always initialise the first server. Using whichever node answered could create two clusters
	// in two runs.
	address := env.Servers[0]
	if already {
		address = cluster.Address()
	}
	target, err := env.Dial(address)
	if err != nil {
		return err
	}
	defer target.Close()
	// InitCluster is idempotent, and finishes an earlier run that was interrupted.
	if identity, err = target.InitCluster(ctx, &apipb.Empty{}); err != nil {
		return err
	}
	view := memberView{Name: identity.GetMember().GetName(), ClusterID: identity.ClusterId, Already: already || identity.JoinsItself}
	var saveErr error
	if identity.Secured {
		user, err := first.create(ctx, target)
		if err != nil {
			return err
		}
		if user != nil {
			saveErr = cmdutil.SaveSecret(user, first.secretOut)
			view.AccessKey, view.Secret = user.Name, user.Secret
		}
	}
	if view.Already {
		env.Report(view, "%s is already in cluster %s", view.Name, view.ClusterID)
	} else {
		env.Report(view, "%s now leads the new cluster %s; add nodes with `ferry cluster join H:P%s`", view.Name, view.ClusterID, cmdutil.ServerFlag(address))
	}
	if !env.JSON && view.Secret != "" {
		env.Out.Linef("The administrator's access key is %s. Keep its secret, which is shown only now: %s", view.AccessKey, view.Secret)
	} else if !env.JSON && view.AccessKey != "" {
		env.Out.Linef("The administrator's access key is %s, and its secret is in %s", view.AccessKey, first.secretOut)
	}
	return saveErr
}

func joinCommand(env *cmdutil.Env) *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "join H:P", Short: "Add the waiting node whose --listen is H:P",
		Long: `Add a waiting node to the cluster at --server. The node catches up as a learner,
and the command returns once it votes. It is safe to repeat. A secured cluster takes
this only with --tls-cert.`,
		Example: cmdutil.Examples("ferry cluster join 127.0.0.1:8091 --server 127.0.0.1:8081 --wait 30s"),
	}
	flagtype.Duration.Var(cmd.Flags(), &wait, "wait", "", "keep trying this long while the node or the cluster starts")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		address, err := units.ParseAddress(args[0])
		if err != nil {
			return cmdutil.Usage(err)
		}
		joiner, err := env.DialWithoutUser(address)
		if err != nil {
			return err
		}
		defer joiner.Close()
		return retryUntilReady(ctx, wait, func() error {
			err := join(ctx, env, cluster, joiner)
			if errors.Is(err, errIdentityChanged) {
				err = join(ctx, env, cluster, joiner)
			}
			return err
		})
	})
}

var errNeedsCertificate = errors.New("the node is secured, and this takes a certificate of its cluster; pass --ca, --tls-cert and --tls-key, as `ferry cert init` made them")

var errNoCluster = errors.New("the node at --server is in no cluster yet; run `ferry cluster init` on it first")

// errIdentityChanged means that the node rejoined by itself, with a new id, during the join.
var errIdentityChanged = errors.New("the node took a new identity while it was being joined; repeat the command")

func join(ctx context.Context, env *cmdutil.Env, cluster, joiner *adminclient.Client) error {
	joining, err := joiner.Identify(ctx, &apipb.Empty{})
	if errors.Is(err, adminclient.ErrUnreachable) {
		return joinerDownError{err.Error()}
	} else if fault.CodeOf(err) == apipb.Code_UNAUTHENTICATED && env.CertFiles().Cert == "" {
		return errNeedsCertificate
	} else if err != nil {
		return err
	}
	host, err := cluster.Identify(ctx, &apipb.Empty{})
	if err != nil {
		return err
	}
	view := memberView{Name: joining.GetMember().GetName(), ClusterID: host.ClusterId, Already: joining.ClusterId != ""}
	switch {
	case host.ClusterId == "":
		return errNoCluster
	case view.Already && joining.ClusterId != host.ClusterId:
		return fmt.Errorf("%s belongs to another cluster (%s, not %s); start it on an empty folder to join this one",
			view.Name, joining.ClusterId, host.ClusterId)
	}
	if err := awaitVoter(ctx, env, cluster, joining.GetMember()); err != nil {
		switch now, askErr := joiner.Identify(ctx, &apipb.Empty{}); {
		case askErr != nil && view.Already: // A node in repair mode closes its port.
			return joinerDownError{fmt.Sprintf("%s stopped answering while it was being joined (%v)", view.Name, err)}
		case askErr == nil && now.GetMember().GetId() != joining.GetMember().GetId():
			return errIdentityChanged
		}
		return err
	}
	// The joiner is the first to know whether it votes. In a split cluster it may stay a learner.
	status, _ := joiner.ClusterStatus(ctx, &apipb.Empty{}) // It only chooses the words.
	if slices.ContainsFunc(status.GetNodes(), func(node *apipb.NodeStatus) bool { return node.GetMember().GetName() == view.Name && !node.Voter }) {
		env.Report(view, "%s is a member of cluster %s", view.Name, view.ClusterID)
	} else {
		env.Report(view, "%s votes in cluster %s", view.Name, view.ClusterID)
	}
	return nil
}

// maxLearnerStall is how long a learner may apply nothing, as while it installs a snapshot.
const maxLearnerStall = 30 * time.Minute

// awaitVoter retries the join for as long as the learner is catching up. A single long call would
// hang without a word on a node that the leader cannot reach.
func awaitVoter(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, member *apipb.Member) error {
	var applied uint64
	for advanced := time.Now(); ; {
		_, err := cluster.JoinCluster(ctx, member)
		if !fault.Transient(err) {
			return err
		}
		status, _ := cluster.ClusterStatus(ctx, &apipb.Empty{})
		at := slices.IndexFunc(status.GetNodes(), func(node *apipb.NodeStatus) bool { return node.GetMember().GetId() == member.GetId() })
		if at < 0 || status.Leader == "" || status.Nodes[at].Role != apipb.Role_ROLE_LEARNER || time.Since(advanced) > maxLearnerStall {
			return err
		}
		if now := status.Nodes[at].AppliedIndex; now > applied {
			applied, advanced = now, time.Now()
		}
		env.Note("%s is catching up, and has applied %d entries", member.GetName(), applied)
	}
}

// joinerDownError reports that the joining node is unreachable. It does not wrap its cause, for
// which the CLI would print advice about --server.
type joinerDownError struct{ cause string }

func (e joinerDownError) Error() string {
	return e.cause + "\nStart the new node with `ferry serve`, give its --listen address, and pass --wait if it is still starting."
}
