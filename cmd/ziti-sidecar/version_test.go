package main

import "testing"

func TestVersionComesFromTheBuildElseFromTheModule(t *testing.T) {
	for _, test := range []struct{ linked, module, want string }{
		{"v1.0.0", "v0.9.1-0.20260101000000-abcdef", "v1.0.0"},
		{"dev", "v1.2.3", "v1.2.3"},
		{"dev", "(devel)", "dev"},
		{"dev", "", "dev"},
	} {
		got := chooseVersion(test.linked, test.module)
		if got != test.want {
			t.Errorf("linked %q, module %q: got %q, want %q", test.linked, test.module, got, test.want)
		}
	}
}
