//go:build linux && helm

package packaging

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type probe struct {
	HTTPGet struct{ Path, Port string }
}

type container struct {
	Command, Args []string
	Env           []struct{ Name, Value string }
	Ports         []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe probe
	Lifecycle                                   struct {
		PreStop struct{ Exec struct{ Command []string } }
	}
}

type statefulSet struct {
	Spec struct {
		Replicas       int
		ServiceName    string
		UpdateStrategy struct{ RollingUpdate *struct{ Partition int } }
		Template       struct {
			Spec struct {
				Containers []container
				Volumes    []struct {
					Name   string
					Secret struct{ SecretName string }
				}
			}
		}
	}
}

// kubelet runs a release's pods on the fake Docker, which gives each a loopback address.
// A pod goes by its host name.
type kubelet struct {
	*engine
	release *release
	// containers has what each pod was started from.
	containers map[string]container
}

// podAddresses stand for the pods' host names, so the certificate needs them as aliases.
var podAddresses = []string{"127.0.0.11", "127.0.0.12", "127.0.0.13"}

func newKubelet(r *release) *kubelet {
	k := &kubelet{engine: newEngine(r.t), release: r, containers: map[string]container{}}
	clear(k.services)
	clear(k.hosts)
	return k
}

// startMissing starts each of the StatefulSet's pods that is not running, from today's template.
func (k *kubelet) startMissing() {
	k.t.Helper()
	var set statefulSet
	k.release.get("statefulsets/ferry", &set)
	for i := range set.Spec.Replicas {
		pod := fmt.Sprintf("ferry-%d.%s.%s.svc.cluster.local", i, set.Spec.ServiceName, namespace)
		k.hosts[pod] = podAddresses[i]
		if k.running[pod] == nil {
			k.containers[pod] = set.Spec.Template.Spec.Containers[0]
			k.services[pod] = k.define(pod, &set)
		}
	}
	k.must(k.start())
}

// define fills a pod's volumes from the Secrets, and returns its container as a service.
func (k *kubelet) define(pod string, set *statefulSet) service {
	for _, volume := range set.Spec.Template.Spec.Volumes {
		folder := k.volume(volume.Name + "-" + pod)
		k.must(os.MkdirAll(folder, 0o700))
		for file, content := range k.release.secret(volume.Secret.SecretName) {
			k.must(os.WriteFile(filepath.Join(folder, file), content, 0o600))
		}
	}
	name, _, _ := strings.Cut(pod, ".")
	c, expand := k.containers[pod], strings.NewReplacer("$(POD_NAME)", name).Replace
	s := service{Entrypoint: c.Command, Environment: map[string]string{}}
	for _, arg := range c.Args {
		s.Command = append(s.Command, expand(arg))
	}
	for _, variable := range c.Env {
		s.Environment[variable.Name] = expand(variable.Value)
	}
	for _, mount := range c.VolumeMounts {
		s.Volumes = append(s.Volumes, mount.Name+"-"+pod+":"+mount.MountPath)
	}
	for _, port := range c.Ports {
		s.Ports = append(s.Ports, strconv.Itoa(port.ContainerPort))
	}
	return s
}

// address is where a pod's named port is.
func (k *kubelet) address(pod, port string) string {
	for _, declared := range k.containers[pod].Ports {
		if declared.Name == port {
			return net.JoinHostPort(k.hosts[pod], k.ports[strconv.Itoa(declared.ContainerPort)])
		}
	}
	k.t.Fatalf("%s has no port named %s", pod, port)
	return ""
}

func (k *kubelet) passes(pod string, p probe) bool {
	response, err := http.Get("http://" + k.address(pod, p.HTTPGet.Port) + p.HTTPGet.Path)
	if err != nil {
		return false
	}
	k.must(response.Body.Close())
	return response.StatusCode == http.StatusOK
}

func (k *kubelet) awaitReady(pods ...string) {
	k.t.Helper()
	for _, pod := range pods {
		c := k.containers[pod]
		for _, p := range []probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			for deadline := time.Now().Add(waitTimeout); !k.passes(pod, p); time.Sleep(50 * time.Millisecond) {
				if time.Now().After(deadline) {
					k.t.Fatalf("%s does not pass %s", pod, p.HTTPGet.Path)
				}
			}
		}
	}
}

func (k *kubelet) preStop(pod string) *exec.Cmd {
	return k.inside(pod, k.containers[pod].Lifecycle.PreStop.Exec.Command...)
}

// terminate ends a pod's process, without its hook.
func (k *kubelet) terminate(pod string) {
	k.t.Helper()
	k.must(k.running[pod].Process.Signal(syscall.SIGTERM))
	k.must(k.running[pod].Wait())
	delete(k.running, pod)
}

// rollOut replaces the pods as a rolling update does.
func (k *kubelet) rollOut(pods ...string) {
	k.t.Helper()
	for _, pod := range pods {
		_, err := k.run(k.preStop(pod))
		k.must(err)
		k.terminate(pod)
		k.startMissing()
		k.awaitReady(pod)
	}
}
