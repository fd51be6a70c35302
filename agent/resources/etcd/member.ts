import { KkError } from "../../../shared/errors.ts";
import type { EtcdCertificates, EtcdJoin, EtcdReset } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import type { EtcdAccess } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ETCD_JOINED } from "../../../shared/kubeadm.ts";
import { ETCD_BOOTSTRAP, ETCD_FOLDER, ETCD_UNIT } from "../../../shared/product.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import {
  callCluster,
  dataPaths,
  isHealthy,
  listMembers,
  type Member,
  memberFor,
  removeData,
  removeMember,
  whyUnhealthy,
} from "../../system/etcd.ts";
import { daemonReload, runJob } from "../../system/systemd.ts";
import { waitUntil } from "../../system/wait.ts";
import { kubeadm } from "../kubeadm/config.ts";
import { type ActContext, type Action, required } from "../resource.ts";

// The renewal timer reads this file too.
const CERTIFICATE_CONFIG = `${ETCD_FOLDER}/kubeadm.yaml`;
// The certificate comes last, as it is the sign that both are there.
const CA_FILES = ["ca.key", "ca.crt"];
const SEE_LOG = `See \`journalctl -u ${ETCD_UNIT}\` on the etcd nodes, and check that ports 2379 and 2380 are open.`;

const pkiPath = (name: string): string => `${ETCD_FOLDER}/pki/etcd/${name}`;

/** The action that issues a dedicated etcd member's certificates, and can hand the CA to other members. */
export const etcdCertificates: Action<EtcdCertificates> = {
  guard: async ({ shareCa }) => ({ summary: shareCa ? "share etcd's CA" : "issue certificates for etcd" }),

  async run({ config, names, createCa, shareCa }, context) {
    const { host, inputs } = context;
    await host.write(CERTIFICATE_CONFIG, config, { mode: 0o600 });
    if (!createCa && !(await host.stat(pkiPath("ca.crt")))) {
      for (const name of CA_FILES) {
        await host.write(pkiPath(name), required(inputs[`etcd.${name}`], "etcd's CA"), { mode: 0o600 });
      }
    }
    // kubeadm keeps what is there already, after checking it.
    for (const name of createCa ? ["etcd-ca", ...names] : names) {
      await kubeadm(["init", "phase", "certs", name, "--config", CERTIFICATE_CONFIG], context);
    }
    if (!shareCa) return;
    for (const name of CA_FILES) context.output(`etcd.${name}`, required(await host.readText(pkiPath(name)), name));
  },
};

/** The action that starts a dedicated etcd member, alone or by joining others. */
export const etcdJoin: Action<EtcdJoin> = {
  async guard({ dataDir }, { host }) {
    if (await host.stat(ETCD_JOINED)) return undefined;
    if (!(await host.stat(ETCD_BOOTSTRAP)) && (await host.stat(dataPaths(dataDir).member))) {
      const message = `${dataDir} holds the data of an earlier etcd`;
      throw new KkError({ code: "earlier-cluster", message, remedy: "Move it away, then apply again." });
    }
    return { summary: "start a member of etcd" };
  },

  async run(spec, context) {
    const { host } = context;
    const { through } = spec;
    const alone = [`${spec.name}=${peerUrl(spec)}`];
    // With the file there, an earlier attempt has announced this member, and must be gone on with.
    if (!(await host.stat(ETCD_BOOTSTRAP))) {
      const peers = through ? await announce(spec, through, context) : alone;
      await host.write(ETCD_BOOTSTRAP, bootstrap(peers, through ? "existing" : "new"));
    }
    await daemonReload(context);
    // The order matters: etcd that is stopped in its first moments keeps a log with no members, and never recovers.
    await context.restartIfRequested(ETCD_UNIT);
    await runJob("start", ETCD_UNIT, context);
    await waitUntil({ ...context, what: "the new member to serve", remedy: SEE_LOG, seconds: 300 }, async () => {
      const member = through && memberFor(await listMembers(through, context), spec.name, spec.address);
      if (through && member?.isLearner) await callCluster(through, "member/promote", { ID: member.ID }, context);
      return whyUnhealthy(required(spec.own, "its own address"), context);
    });
    // Should the first member lose its data, it must fail, and not serve the API servers a new, empty cluster.
    if (!through) await host.write(ETCD_BOOTSTRAP, bootstrap(alone, "existing"));
    await host.write(ETCD_JOINED, "");
  },
};

function bootstrap(peers: readonly string[], state: "new" | "existing"): string {
  return `ETCD_INITIAL_CLUSTER=${peers.join(",")}\nETCD_INITIAL_CLUSTER_STATE=${state}\n`;
}

function peerUrl({ address }: EtcdJoin): string {
  return `https://${formatHostPort({ host: address, port: 2380 })}`;
}

/** Adds this node to etcd as a learner. That has no vote, so a member that never starts cannot cost the quorum. */
async function announce(spec: EtcdJoin, through: EtcdAccess, context: ActContext): Promise<string[]> {
  const earlier = memberFor(await listMembers(through, context), spec.name, spec.address);
  if (earlier?.name) {
    if (await isHealthy(through, earlier, context)) {
      const remedy = "Check the address. To replace a live host, remove the node with --remove-node and add it again.";
      throw new KkError({
        code: "change-refused",
        message: `the etcd member ${spec.name} is alive on another host`,
        remedy,
      });
    }
    await removeMember(through, earlier, context);
  }
  let members: Member[] = [];
  await waitUntil({ ...context, what: "etcd to take a new member", remedy: SEE_LOG, seconds: 90 }, async () => {
    members = await listMembers(through, context);
    if (memberFor(members, spec.name, spec.address)) return undefined;
    await callCluster(through, "member/add", { peerURLs: [peerUrl(spec)], isLearner: true }, context);
    return "it is being added";
  });
  return members.flatMap(({ name = spec.name, peerURLs }) => peerURLs.map((url) => `${name}=${url}`));
}

/** The action that removes a dedicated etcd member's data and certificates. */
export const etcdReset: Action<EtcdReset> = {
  guard: async (_, { host }) =>
    (await host.stat(ETCD_FOLDER)) ? { summary: "remove the node's part of etcd" } : undefined,

  async run({ dataDir }, context) {
    const { host } = context;
    // Data from before kkctl started a member here is not its to delete.
    if (dataDir !== "" && (await host.stat(ETCD_BOOTSTRAP))) {
      await runJob("stop", ETCD_UNIT, context);
      await removeData(host, dataDir);
    }
    await host.removeTree(ETCD_FOLDER);
  },
};
