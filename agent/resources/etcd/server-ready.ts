import type { ServerReady } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { KubeApi, reasonOf } from "../../kubernetes/api.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action } from "../resource.ts";
import { whyUnhealthy } from "./members.ts";

export const serverReady: Action<ServerReady> = {
  readOnly: true,
  guard: async ({ access }) => ({ summary: `wait for ${access.case === "etcd" ? "etcd" : "the API server"}` }),

  run({ access }, context) {
    const remedy = "See its log: in /var/log/pods, or `journalctl -u kkctl-etcd`.";
    return waitUntil({ ...context, what: "the server to be healthy", remedy, seconds: 300 }, async () => {
      if (access.case !== "api") return access.value ? whyUnhealthy(access.value, context) : "no server was named";
      const server = `https://${formatHostPort({ host: access.value.address, port: access.value.port })}`;
      const response = await (await KubeApi.open(context, ADMIN_KUBECONFIG, server)).send({
        method: "GET",
        path: "/readyz",
      });
      return response.status === 200 ? undefined : reasonOf(response);
    });
  },
};
