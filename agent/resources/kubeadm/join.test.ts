import { expect, it, vi } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { kubeadmInvite, kubeadmJoin } from "./join.ts";

vi.mock("../../system/cri/client.ts", () => ({ isCriReady: async () => false }));

const DATA = "/var/lib/etcd/member/snap/db";
const JOIN_RECORD = "/etc/kubernetes/kkctl/enlistment.json";
const spec = { config: "kind: JoinConfiguration\n", server: "", reset: { folders: [], etcdData: "/var/lib/etcd" } };

/** A host on which a join has started a member of etcd, and has then been cut off. */
async function cutOff() {
  let joins = 0;
  const context = scriptedContext({}, async ([program]) => {
    if (program !== "kubeadm" || joins++ > 0) return {};
    await context.host.write(DATA, "data");
    throw new Error("cut off");
  });
  const join = (token) => kubeadmJoin.run(spec, { ...context, inputs: { "join.ca": "ca", "join.token": token } });
  await expect(join("aaaaaa.secret")).rejects.toThrow("cut off");
  return { join, ...context };
}

it("keeps the member of etcd running when the same task is resumed", async () => {
  const { join, host, ran } = await cutOff();
  await expect(join("aaaaaa.secret")).rejects.toThrow("member of etcd");
  expect(await host.readText(DATA)).toBe("data");
  expect(ran).not.toContain("systemctl stop kubelet.service");
});

it("clears the attempt under a new invitation, before which the member was taken out", async () => {
  const { join, host } = await cutOff();
  await join("bbbbbb.secret");
  expect(await host.readText(DATA)).toBeUndefined();
});

it("has what kubeadm wrote on the disk before the join counts as finished", async () => {
  const events = [];
  const context = scriptedContext({}, async ([program]) => {
    events.push(`${program} ${JSON.parse(await context.host.readText(JOIN_RECORD)).finished}`);
    return {};
  });
  const host = new Proxy(context.host, {
    get: (real, name) => (name === "confined" ? false : (real[name].bind?.(real) ?? real[name])),
  });
  await kubeadmJoin.run(spec, { ...context, host, inputs: { "join.ca": "ca", "join.token": "aaaaaa.secret" } });
  expect(events.slice(-2)).toEqual(["kubeadm false", "sync false"]);
});

/** What an invitation does in a cluster of this age, whose default account is there at the third look. */
async function invitation(ageMs) {
  const events = [];
  const namespace = { metadata: { creationTimestamp: new Date(Date.now() - ageMs).toISOString() } };
  const get = async (path) => {
    if (path.endsWith("/kube-system")) return namespace;
    return events.push("asked") < 3 ? undefined : {};
  };
  vi.spyOn(KubeApi, "open").mockResolvedValueOnce({ get, create: async () => events.push("token") });
  const context = scriptedContext({ "/etc/kubernetes/pki/ca.crt": "ca" }, async () => ({}));
  await kubeadmInvite.run({}, { ...context, output: () => {} });
  return events;
}

it("makes a join token only once the controllers of a new cluster are at work", async () => {
  expect(await invitation(5000)).toEqual(["asked", "asked", "asked", "token"]);
});

it("makes one at once in an older cluster, which may have no default account for other reasons", async () => {
  expect(await invitation(3_600_000)).toEqual(["token"]);
});
