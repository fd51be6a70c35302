import type { EtcdReset } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { ETCD_BOOTSTRAP, ETCD_FOLDER, ETCD_UNIT } from "../../../shared/product.ts";
import type { Action } from "../resource.ts";
import { systemctl } from "../service/systemd.ts";
import { removeData } from "./data.ts";

export const etcdReset: Action<EtcdReset> = {
  guard: async (_, { host }) =>
    (await host.stat(ETCD_FOLDER)) ? { summary: "remove the node's part of etcd" } : undefined,

  async run({ dataDir }, context) {
    const { host } = context;
    // Data from before kkctl started a member here is not its to delete.
    if (dataDir !== "" && (await host.stat(ETCD_BOOTSTRAP))) {
      await systemctl("stop", ETCD_UNIT, context);
      await removeData(host, dataDir);
    }
    await host.removeTree(ETCD_FOLDER);
  },
};
