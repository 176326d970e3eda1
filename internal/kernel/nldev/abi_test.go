package nldev

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestNumbersMatchTheKernelHeaders(t *testing.T) {
	abitest.Check(t, abitest.ABI{
		Headers: []string{"linux/netlink.h", "rdma/rdma_netlink.h"},
		Constants: map[string]uint64{
			"NETLINK_RDMA": familyRDMA,

			"RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET)":           cmdGetDevices,
			"RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_QP_GET)":    cmdGetQP,
			"RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_CM_ID_GET)": cmdGetCMIDs,
			"RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV)":   cmdGetChardev,

			"RDMA_NLDEV_ATTR_DEV_INDEX":        attrDevIndex,
			"RDMA_NLDEV_ATTR_DEV_NAME":         attrDevName,
			"RDMA_NLDEV_ATTR_PORT_INDEX":       attrPortIndex,
			"RDMA_NLDEV_ATTR_NODE_GUID":        attrNodeGUID,
			"RDMA_NLDEV_ATTR_DEV_NODE_TYPE":    attrNodeType,
			"RDMA_NLDEV_ATTR_RES_LQPN":         attrLocalQP,
			"RDMA_NLDEV_ATTR_RES_STATE":        attrState,
			"RDMA_NLDEV_ATTR_RES_CM_ID":        attrCMIDs,
			"RDMA_NLDEV_ATTR_RES_SRC_ADDR":     attrSource,
			"RDMA_NLDEV_ATTR_RES_DST_ADDR":     attrDestination,
			"RDMA_NLDEV_ATTR_CHARDEV_TYPE":     attrChardevType,
			"RDMA_NLDEV_ATTR_CHARDEV_NAME":     attrChardevName,
			"RDMA_NLDEV_ATTR_CHARDEV_ABI":      attrChardevABI,
			"RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID": attrDriverID,
		},
	})
}
