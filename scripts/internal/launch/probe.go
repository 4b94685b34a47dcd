package launch

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Probe reads the HTTP port of nodes. It is safe for concurrent use.
type Probe struct {
	client *http.Client
	scheme string
}

// NewProbe returns a probe for nodes that config trusts. A nil config is for unsecured nodes.
func NewProbe(config *tls.Config, timeout time.Duration) Probe {
	transport := &http.Transport{DisableCompression: true, TLSClientConfig: config.Clone()}
	p := Probe{client: &http.Client{Timeout: timeout, Transport: transport}, scheme: "http://"}
	if config != nil {
		p.scheme = "https://"
	}
	return p
}

func (p Probe) get(ctx context.Context, address, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.scheme+address+path, nil)
	if err != nil {
		return "", err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", request.URL, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// Ready returns nil if /readyz at an HTTP address answers 200.
func (p Probe) Ready(ctx context.Context, address string) error {
	_, err := p.get(ctx, address, "/readyz")
	return err
}

// Metrics maps each series, written with its labels as /metrics prints it, to its value.
type Metrics map[string]float64

// Sum adds up a metric over its labels.
func (m Metrics) Sum(name string) (sum float64) {
	for series, value := range m {
		if series == name || strings.HasPrefix(series, name+"{") {
			sum += value
		}
	}
	return sum
}

// Metrics scrapes /metrics at an HTTP address.
func (p Probe) Metrics(ctx context.Context, address string) (Metrics, error) {
	page, err := p.get(ctx, address, "/metrics")
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	for line := range strings.Lines(page) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			if value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64); err == nil {
				metrics[line[:at]] = value
			}
		}
	}
	return metrics, nil
}

// Metric scrapes one series, which must exist.
func (p Probe) Metric(ctx context.Context, address, series string) (float64, error) {
	metrics, err := p.Metrics(ctx, address)
	value, found := metrics[series]
	if err == nil && !found {
		err = fmt.Errorf("%s/metrics has no %s", address, series)
	}
	return value, err
}
