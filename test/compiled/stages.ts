import { create } from "@bufbuild/protobuf";
import { plannedAddons } from "../../compile/addons/planned.ts";
import { addonSteps } from "../../compile/addons/steps.ts";
import { allocatePodSubnets } from "../../compile/cluster/pod-subnets.ts";
import { distributionOf } from "../../compile/core/plan.ts";
import { asAdopted } from "../../compile/distributions/adopted/cluster.ts";
import { changesOfNewCluster } from "../../compile/graph/addons.ts";
import { applyTasks } from "../../compile/graph/apply.ts";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { addCleaning } from "../../compile/graph/departure.ts";
import { planImages } from "../../compile/images/planned.ts";
import { compileNode, nodeArtifacts, stepsOf } from "../../compile/node.ts";
import { isCoreNode, runsEtcd, runsEtcdApart } from "../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { FoundClusterSchema } from "../../shared/gen/kkctl/v1/adoption_pb.ts";
import { BundleContentsSchema } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import { BlobSchema, ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { formatImageRef, storedName } from "../../shared/registry/reference.ts";
import { formatVersion } from "../../shared/values/version.ts";

/** Fixed, so that a later feature changes nothing here until a stage asks for it. */
const FEATURES = [
  "containerd-downgrade-guard",
  "helm-4",
  "k3s-restore-beside-s3",
  "running-kubelet",
  "debts",
  "idle-units",
  "docker",
  "dns-remedies",
];
const DEBIAN = {
  arch: "amd64",
  osId: "debian",
  osVersion: "13",
  packageManager: "apt",
  resolvConf: "/etc/resolv.conf",
};
const RED_HAT = {
  ...{ arch: "arm64", osId: "rocky", osLike: ["rhel"], osVersion: "10.0", packageManager: "dnf", selinux: "enforcing" },
  ...{ kernel: "6.12.0-55.12.1.el10_0.aarch64", programs: { NetworkManager: "/usr/sbin/NetworkManager" } },
};
const PACKAGED = { version: "1.7.24", killMode: "control-group", runcVersion: "1.1.15" };

const blobOf = (key) => create(BlobSchema, { digest: digestOf(key) });

/** What resolving would give for nodes with these facts. */
function targetsOf(plan, factsOf, more = {}) {
  const found = plan.spec.nodes.map((node) => {
    const facts = { agentVersion: "0.1.0", features: FEATURES, host: DEBIAN, ...factsOf(node) };
    return { plan, node, facts: create(FactsSchema, facts) };
  });
  const keys = [
    ...found.flatMap(nodeArtifacts).map(({ key }) => key),
    ...plan.spec.files.map((_, at) => `files/${at}`),
  ];
  const addons = plannedAddons(plan).map(({ name, chart, manifests, pinnedImages = [] }) => [
    name,
    {
      chart: chart && { blob: blobOf(chart.key), label: chart.key, crds: [] },
      manifests: manifests.map(({ content, url }) => content ?? `# ${url}`),
      images: pinnedImages,
    },
  ]);
  const resolved = {
    addresses: new Map(),
    podSubnets: allocatePodSubnets(plan, new Map()),
    blobs: new Map(keys.map((key) => [key, blobOf(key)])),
    addons: new Map(addons),
    etcdSeed: plan.spec.nodes.find((node) => runsEtcdApart(plan, node)),
    ...more,
  };
  return found.map((surveyed) => ({ ...surveyed, resolved }));
}

/** An apply in which `differs` picks the steps that have something to change. */
function apply(targets, differs, input = {}) {
  const works = targets.map((target) => {
    const program = compileNode(target);
    const changed = stepsOf(program).filter(differs);
    const changes = changed.map(({ id, restart }) => create(ChangeSchema, { step: id, restarts: restart }));
    return { target, program, changes, ledgerCurrent: true };
  });
  const primary = targets.find(({ plan, node }) => plan.spec.kubernetes && isControlPlane(node));
  const steps = primary && addonSteps(primary, false);
  const addons = steps && { ...steps, changes: changesOfNewCluster(steps) };
  const etcdSeed = targets.find(({ node, resolved }) => node === resolved.etcdSeed);
  return applyTasks({ revision: 2, works, primary, etcdSeed, leaving: [], dead: [], purge: false, addons, ...input });
}

const all = () => true;

/** By stage of a fleet's life, the tasks that the plan compiles to. */
export function stagesOf(plan) {
  const { kubernetes, nodes } = plan.spec;
  const fresh = targetsOf(plan, () => ({}));
  const version = kubernetes && formatVersion(kubernetes.version);
  const member = (node, cluster = {}) => ({
    membership: { plan: plan.name, revision: 1 },
    owned: [...stepsOf(compileNode(fresh[nodes.indexOf(node)])).map(({ id }) => id), "file:/etc/dropped"],
    containerd: { version: "2.1.9", killMode: "process", runcVersion: "1.3.3" },
    kubernetes: {
      etcdMember: runsEtcdApart(plan, node),
      ...(inCluster(plan, node) && {
        ...{ joined: true, managed: true, controlPlane: isControlPlane(node), kubeletVersion: version },
        ...{ k3s: kubernetes.distribution === "k3s", ...cluster },
      }),
    },
  });
  const running = targetsOf(plan, member);
  const images = planImages(plan).map(({ ref }) => ({ source: storedName(ref), arch: "amd64" }));
  const reset = new GraphBuilder();
  addCleaning(reset, running, true);
  const stages = {
    create: apply(fresh, all),
    "create on Red Hat": apply(
      targetsOf(plan, () => ({ host: RED_HAT })),
      all,
    ),
    "create beside containerd": apply(
      targetsOf(plan, () => ({ containerd: PACKAGED, kubernetes: { cniPluginDirs: ["/usr/lib/cni"] } })),
      all,
    ),
    "create from a bundle": apply(
      targetsOf(plan, () => ({}), { bundle: create(BundleContentsSchema, { images }) }),
      all,
    ),
    unchanged: apply(running, () => false),
    "change files": apply(running, ({ kind }) => kind.case === "file" && kind.value.body.case === "content"),
    "change all": apply(running, all),
    // They cannot run Docker, and so neither Harbor.
    ...(plan.spec.runtime !== "docker" &&
      plan.spec.ownRegistry.type !== "harbor" && {
        "change with the first agents": apply(
          targetsOf(plan, (node) => ({ ...member(node), features: [] })),
          all,
        ),
      }),
    reset: reset.tasks,
  };
  if (!kubernetes) return stages;

  const last = running.findLast(({ node }) => node.roles.includes("worker") && !isControlPlane(node));
  const staying = running.filter((target) => target !== last);
  const departing = staying.map((target) => ({
    ...target,
    resolved: { ...target.resolved, departing: last ? [last.node] : [] },
  }));
  const distribution = distributionOf(plan);
  const maintenance = new GraphBuilder();
  for (const target of running) {
    if (isCoreNode(plan, target.node)) maintenance.add(target.node, "renew", distribution.renewCertificates(target));
    if (runsEtcd(plan, target.node)) maintenance.add(target.node, "backup", distribution.backUp(target));
    for (const { name, steps } of distribution.restore(blobOf("snapshot"), "token"))
      maintenance.add(target.node, name, steps(target));
  }
  return {
    ...stages,
    upgrade: apply(
      targetsOf(plan, (node) => member(node, { kubeletVersion: "v1.22.0" })),
      all,
    ),
    grow: apply(
      targetsOf(plan, (node) => (node === nodes.find(isControlPlane) ? member(node) : {})),
      all,
    ),
    shrink: apply(departing, () => false, { leaving: last ? [last] : [], dead: nodes.slice(-1) }),
    maintenance: maintenance.tasks,
    ...(kubernetes.distribution === "kubeadm" && adoption(plan, member, last?.node)),
  };
}

/** Another installer made the cluster, and its last worker is new. */
function adoption(plan, member, worker) {
  const factsOf = (node) => ({ ...member(node, { managed: false, stackedEtcd: true }), owned: [] });
  const [controlPlane] = targetsOf(plan, factsOf).filter(({ node }) => isControlPlane(node));
  const proxy = planImages(plan).find(({ ref }) => ref.repository.endsWith("kube-proxy"));
  const cluster = create(FoundClusterSchema, {
    ...{ kubeletJson: '{"maxPods":99}', kubeProxyJson: '{"mode":"ipvs"}', serverAddress: "127.0.0.1" },
    kubeProxyImage: formatImageRef(proxy.ref),
  });
  const adopted = asAdopted(plan, controlPlane, cluster);
  const running = targetsOf(adopted, factsOf);
  const reset = new GraphBuilder();
  addCleaning(reset, running, false);
  return {
    "adopt and grow": apply(
      targetsOf(adopted, (node) => (node === worker ? {} : factsOf(node))),
      all,
    ),
    "adopt and shrink": apply(
      running.filter(({ node }) => node !== worker),
      () => false,
      { leaving: running.filter(({ node }) => node === worker) },
    ),
    "reset of the adopted": reset.tasks,
  };
}
