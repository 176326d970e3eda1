package verbs

// Each back end registers itself. Package driver says how to add one.
import (
	_ "github.com/rdmaconn/rdmaconn/mlx4"  // ConnectX to ConnectX-3
	_ "github.com/rdmaconn/rdmaconn/mlx5"  // ConnectX-4 and later
	_ "github.com/rdmaconn/rdmaconn/mthca" // InfiniHost
	_ "github.com/rdmaconn/rdmaconn/qlnxr" // FastLinQ
	_ "github.com/rdmaconn/rdmaconn/rxe"   // Soft-RoCE
	_ "github.com/rdmaconn/rdmaconn/siw"   // Soft-iWARP
)
