//go:build linux && helm

package packaging

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/client"
)

const domain = ".ferry-nodes." + namespace + ".svc.cluster.local"

const pod0, pod1, pod2 = "ferry-0" + domain, "ferry-1" + domain, "ferry-2" + domain

// lastFirst is the order of a rolling update.
var lastFirst = []string{pod2, pod1, pod0}

var podAliases = "tls.aliases={" + strings.Join(podAddresses, ",") + "}"

func TestChartPassesLint(t *testing.T) {
	for _, values := range []string{"secured=true", "secured=false,replicas=1", "tls.secretName=mine,admin.secretName=mine"} {
		if _, err := helm(t, "lint", "--strict", chart, "--set", values); err != nil {
			t.Error(err)
		}
	}
}

func TestChartRefusesValuesThatWouldHarm(t *testing.T) {
	r := &release{t: t}
	r.mustUpgrade("replicas=5")
	for values, want := range map[string]string{
		"replicas=3":                        "ferry cluster remove ferry-3",
		"replicas=3,removedNodes={ferry-3}": "ferry cluster remove ferry-4",
		"replicas=5,memory=255Mi":           "at least 256Mi",
		"replicas=5,memory=2G":              "memory",
		"replica=5":                         "'replica'",
		"replicas=2,removedNodes={ferry-2,ferry-3,ferry-4}": "use 1, or 3",
	} {
		if err := r.upgrade(values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", values, err, want)
		}
	}
	r.mustUpgrade("replicas=3,removedNodes={ferry-3,ferry-4}")
}

func TestChartKeepsItsSecretsAndNamesEveryHost(t *testing.T) {
	r := &release{t: t}
	certificate := func() map[string][]byte {
		var set statefulSet
		r.get("statefulsets/ferry", &set)
		return r.secret(set.Spec.Template.Spec.Volumes[0].Secret.SecretName)
	}
	r.mustUpgrade()
	first, authority, admin := certificate(), r.secret("ferry-ca"), r.secret("ferry-admin")
	if r.mustUpgrade("image.tag=next"); !maps.EqualFunc(certificate(), first, bytes.Equal) {
		t.Error("an upgrade replaced the certificate")
	}
	r.mustUpgrade("tls.aliases={mq.example.com,192.0.2.7,2001:db8::7}")
	if !maps.EqualFunc(r.secret("ferry-ca"), authority, bytes.Equal) || !maps.EqualFunc(r.secret("ferry-admin"), admin, bytes.Equal) {
		t.Error("an upgrade replaced the authority or the administrator's secret")
	}
	pair, err := tls.X509KeyPair(certificate()["tls.crt"], certificate()["tls.key"])
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range []string{"ferry", "ferry.shop", "ferry.shop.svc", "ferry.shop.svc.cluster.local",
		"ferry-4" + domain, "localhost", "127.0.0.1", "mq.example.com", "192.0.2.7", "2001:db8::7"} {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots(r)}); err != nil {
			t.Error(err)
		}
	}
}

// Without a partition, Kubernetes gives a pod that is deleted ahead of its turn the old template,
// whose certificate's Secret the upgrade has deleted.
func TestChartStartsEveryNewPodFromTheNewTemplate(t *testing.T) {
	r := &release{t: t}
	r.mustUpgrade()
	var set statefulSet
	r.get("statefulsets/ferry", &set)
	if update := set.Spec.UpdateStrategy.RollingUpdate; update == nil || update.Partition != 0 {
		t.Errorf("the rolling update is %+v", update)
	}
}

func roots(r *release) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(r.secret("ferry-ca")["ca.crt"])
	return pool
}

func TestChartFormsAndUpgradesASecuredCluster(t *testing.T) {
	r := &release{t: t}
	r.mustUpgrade(podAliases)
	k := newKubelet(r)
	k.startMissing()
	k.awaitReady(lastFirst...)
	cluster := clusterOf(k.engine, pod0)

	config := client.Config{TLS: &tls.Config{RootCAs: roots(r)}}
	for _, pod := range lastFirst {
		config.Servers = append(config.Servers, k.address(pod, "clients"))
	}
	if _, err := k.run(k.process("ferry", "topic", "list", "--server", config.Servers[0], "--ca", "tls-"+pod0+"/ca.crt")); !strings.Contains(fmt.Sprint(err), "access key") {
		t.Errorf("a call with no credential gave %v", err)
	}
	config.AccessKey, config.Secret = "admin", string(r.secret("ferry-admin")["secret"])
	c, err := client.Connect(t.Context(), config)
	k.must(err)
	defer func() { k.must(c.Close()) }()

	// The upgrade brings a new certificate and a new flag, while a client sends.
	upgrading, upgraded := context.WithCancel(t.Context())
	defer upgraded()
	var sender errgroup.Group
	var sent int
	sender.Go(func() (err error) {
		for ; upgrading.Err() == nil && err == nil; sent++ {
			_, err = c.Send(t.Context(), "orders", client.Message{Body: []byte("order")})
		}
		return err
	})
	r.mustUpgrade(podAliases, "tls.generation=2", "flags.max-connections=1000000", "flags.log-format=json")
	k.rollOut(lastFirst...)
	upgraded()
	k.must(sender.Wait())
	if topic, err := c.Admin().Topic(t.Context(), "orders"); err != nil || sent == 0 || topic.NextOffset != int64(sent) {
		t.Errorf("%d messages were sent, and the topic is %+v: %v", sent, topic, err)
	}
	if logs := k.logs(); !strings.Contains(logs, `"@level"`) || strings.Contains(logs, config.Secret) {
		t.Error("the new flag is not in use, or the secret is in a log")
	}

	// A pod that has lost its volume needs no command.
	k.terminate(pod0)
	k.must(os.RemoveAll(k.volume("data-" + pod0)))
	awaitStopHook(k, pod2, func() { k.startMissing() })
	k.awaitReady(lastFirst...)
	k.exec(pod0, "ferry", "cluster", "verify")
	if again := clusterOf(k.engine, pod0); again != cluster {
		t.Errorf("the wiped pod is in cluster %s, not %s", again, cluster)
	}
}

// awaitStopHook checks that a pod's hook holds while another pod is down, and ends once mend has brought that one back.
func awaitStopHook(k *kubelet, pod string, mend func()) {
	hook := k.preStop(pod)
	printed, err := hook.StdoutPipe()
	k.must(err)
	hook.Stderr = hook.Stdout
	k.must(hook.Start())
	var verdicts []string
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		if strings.Contains(lines.Text(), "be stopped") {
			if verdicts = append(verdicts, lines.Text()); len(verdicts) == 2 {
				mend()
			}
		}
	}
	k.must(hook.Wait())
	safe := slices.IndexFunc(verdicts, func(verdict string) bool { return strings.Contains(verdict, "can be stopped") })
	if safe < 2 || safe != len(verdicts)-1 {
		k.t.Fatalf("the hook said %q", verdicts)
	}
}

func TestChartGrowsAnUnsecuredNodeToThree(t *testing.T) {
	r := &release{t: t}
	r.mustUpgrade("secured=false,replicas=1")
	k := newKubelet(r)
	k.startMissing()
	k.awaitReady(pod0)
	k.exec(pod0, "ferry", "send", "orders", "kept")

	r.mustUpgrade("secured=false,replicas=3")
	k.startMissing()
	k.awaitReady(lastFirst...)
	clusterOf(k.engine, pod2)
	if printed := k.exec(pod2, "ferry", "receive", "orders", "--group", "g"); !strings.Contains(printed, "kept") {
		t.Errorf("received %q", printed)
	}
}
