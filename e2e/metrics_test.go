//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

const metricsPrefix = "ziti_sidecar_"

// awaitMetrics waits until each series, named without its prefix, has its value, and returns that page.
func awaitMetrics(t *testing.T, pod *harness.Pod, want harness.Scraped) (page harness.Scraped) {
	t.Helper()
	harness.Eventually(t, "the metrics", func() error {
		page = pod.Scrape(t)
		for series, value := range want {
			if got, found := page[metricsPrefix+series]; !found || got != value {
				return fmt.Errorf("%s is %v (present: %t), want %v", series, got, found, value)
			}
		}
		return nil
	})
	return page
}

func TestMetricsFollowTrafficAndFaultsAndNameNoHost(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		began := time.Now().Truncate(time.Second)
		pod, conn := openChatStream(t, c)
		pod.Resolve(t, cluster.PublicHost)
		pod.Query(t, "udp", "missing.example.test", dns.TypeA)

		page := awaitMetrics(t, pod, harness.Scraped{
			"ready": 1, "controller_up": 1, "routers": 1, "routers_up": 1, "services": 3, "dial_duration_seconds_count": 1,
			`connections_open{service="chat"}`:                       1,
			`connections_aborted_total{service="chat"}`:              0,
			`bytes_total{direction="sent",service="chat"}`:           chatSent,
			`bytes_total{direction="received",service="chat"}`:       chatReceived,
			`dials_total{result="ok",service="chat"}`:                1,
			`dials_total{result="no_host",service="orphan"}`:         1,
			`dns_queries_total{rcode="NOERROR",source="own"}`:        2,
			`dns_queries_total{rcode="NOERROR",source="forwarded"}`:  1,
			`dns_queries_total{rcode="NXDOMAIN",source="forwarded"}`: 1,
		})
		at := func(name string) time.Time { return time.Unix(int64(page.Value(t, metricsPrefix+name)), 0) }
		if refreshed := at("last_refresh_timestamp_seconds"); refreshed.Before(began) || refreshed.After(time.Now()) {
			t.Errorf("the services were refreshed at %s", refreshed)
		}
		if expiry := at("certificate_expiry_timestamp_seconds"); !expiry.Equal(decodeStatus(t, pod).Networks[0].CertExpiry) {
			t.Errorf("the certificate expires at %s, which is not what status says", expiry)
		}

		_, err := conn.Write(make([]byte, 100))
		check(t, err)
		awaitMetrics(t, pod, harness.Scraped{`bytes_total{direction="sent",service="chat"}`: chatSent + 100})

		c.Stop(cluster.Router(0))
		c.Break(t, cluster.Ingress(), cluster.Refused)
		page = awaitMetrics(t, pod, harness.Scraped{
			"ready": 0, "controller_up": 0, "routers_up": 0,
			`connections_open{service="chat"}`:             0,
			`connections_aborted_total{service="chat"}`:    1,
			`bytes_total{direction="sent",service="chat"}`: chatSent + 100,
		})
		for series := range page {
			for _, private := range []string{"tenant7", ".ziti", "example.test", "cluster.local", "198.51.100.", "100.64.", pod.IPv4.String()} {
				if strings.Contains(series, private) {
					t.Errorf("%s names a host or a client", series)
				}
			}
		}
	})
}
