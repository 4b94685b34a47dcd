package server_test

import (
	"net/http"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
)

func TestAnUnsecuredConsoleAnswersToTheNamesThatItsNodeWasGiven(t *testing.T) {
	t.Parallel()
	config := loopbackConfig(t)
	config.Advertise, config.ConsoleHosts = "clients.test:8081", "proxy.test, service.test:80"
	address, client := start(t, config).HTTPAddress(), http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: nodetest.Timeout}
	for host, answers := range map[string]bool{
		"": true, "[::1]:8083": true, "LOCALHOST.": true, "clients.test:1": true, "Proxy.Test": true, "service.test": true,
		"rebound.test": false, "127.0.0.1.test": false, "localhost.test": false, "x.proxy.test": false,
	} {
		for _, path := range []string{"/", "/console/main.js", "/v1/session"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
			if err != nil {
				t.Fatal(err)
			}
			request.Host = host
			response, err := client.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			if _ = response.Body.Close(); (response.StatusCode == http.StatusOK) != answers {
				t.Errorf("%s under the name %q: %s", path, host, response.Status)
			}
		}
	}
}
