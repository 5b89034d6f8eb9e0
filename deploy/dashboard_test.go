package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

type query struct{ Expr, LegendFormat string }

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []query }
	}
	if err := json.Unmarshal(readFile(t, dashboardFile), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestDashboardUsesOnlyMetricsAndLabelsThatExist(t *testing.T) {
	for _, use := range findAll(t, metricPattern, dashboardFile) { // the variables' queries too
		expectSeries(t, use[1], matchedLabels(use[2]))
	}
	for _, q := range dashboardQueries(t) {
		var labels []string
		for _, list := range regexp.MustCompile(`by \((.*?)\)|\{\{(\w+)\}\}`).FindAllStringSubmatch(q.Expr+q.LegendFormat, -1) {
			labels = append(labels, strings.Split(list[1]+list[2], ", ")...)
		}
		expectSeries(t, regexp.MustCompile(metricPattern).FindStringSubmatch(q.Expr)[1], labels)
	}
}

func TestDashboardQueriesArePromQL(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: panel%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, []byte(rules), 0o644); err != nil {
		t.Fatal(err)
	}
	mustOutput(t, tool(t, "promtool", "check", "rules", file))
}

func TestGrafanaGetsTheDashboardAsItIs(t *testing.T) {
	found := render(t, "agent", "monitoring: {dashboard: true}").get(t, "ConfigMap")
	expect(t, "label", found.Metadata.Labels["grafana_dashboard"], "1")
	if strings.TrimSpace(found.Data["ziti-sidecar.json"]) != strings.TrimSpace(string(readFile(t, dashboardFile))) {
		t.Errorf("the ConfigMap differs from %s", dashboardFile)
	}
}
