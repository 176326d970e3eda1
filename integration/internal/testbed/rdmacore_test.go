package testbed

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProcessMustHaveTheChosenRDMACoreAlone(t *testing.T) {
	const (
		libc     = "7f00-7f10 r--p 00000000 00:1a 7 /usr/lib/x86_64-linux-gnu/libc.so.6\n"
		oldVerbs = "7f10-7f20 r--p 00000000 00:1a 8 /usr/lib/x86_64-linux-gnu/libibverbs.so.1.14.44.0\n"
		newCM    = "7f20-7f30 r--p 00000000 00:1b 9 /opt/lib/librdmacm.so.1.5.65.0\n"
	)
	chosen := Installation{Version: RDMACore65}
	require.NoError(t, chosen.verifyMaps(libc+newCM))
	require.ErrorContains(t, chosen.verifyMaps(libc+newCM+oldVerbs), "libibverbs.so.1.14.44.0")
	require.ErrorContains(t, chosen.verifyMaps(libc), "no library")
	require.NoError(t, Installation{}.verifyMaps(oldVerbs))
}

func TestOnlyTheNewerRDMACoreNeedsMicromamba(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, t.TempDir())
	}
	_, err := RDMACore44.Install(t.Context())
	require.NoError(t, err)
	_, err = RDMACore65.Install(t.Context())
	require.ErrorContains(t, err, "install micromamba")
}
