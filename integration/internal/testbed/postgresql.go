package testbed

import (
	"context"
	"errors"
	"path/filepath"
)

// postgreSQL's package makes a cluster and starts it, unless it is told not to.
const postgreSQL = "postgresql-15"

// withoutCluster tells it so while install runs.
func withoutCluster(ctx context.Context, install func() error) error {
	const setting = "/etc/postgresql-common/createcluster.d/rdmaconn.conf"
	const write = `mkdir -p "$0" && echo 'create_main_cluster = false' >"$1"`
	if err := asRoot(ctx, "sh", "-c", write, filepath.Dir(setting), setting); err != nil {
		return err
	}
	return errors.Join(install(), asRoot(context.WithoutCancel(ctx), "rm", setting))
}
