import { create } from "@bufbuild/protobuf";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { renderContainerdConfig } from "../../shared/containerd/config.ts";
import { CONFIG_FILE } from "../../shared/containerd/names.ts";
import { formatSettings, settle } from "../../shared/docker/json-settings.ts";
import { loginSettings } from "../../shared/docker/logins.ts";
import { DAEMON_FILE } from "../../shared/docker/names.ts";
import { type DropIn, dropInOf } from "../../shared/drop-ins.ts";
import { type Blob, BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { K3S_ENTRY_FILE } from "../../shared/k3s.ts";
import { KUBEADM_CONFIG } from "../../shared/kubeadm.ts";
import { withBlock } from "../../shared/marked-block.ts";
import type { Version } from "../../shared/values/version.ts";
import { allocatePodSubnets } from "../cluster/pod-subnets.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import type { Target } from "../core/target.ts";
import { compileNode, nodeArtifacts, stepsOf } from "../node.ts";
import { freshHost } from "./fresh-host.ts";

export interface RenderOptions {
  /** The IP address that other nodes use, by node name. */
  readonly addresses: ReadonlyMap<string, string>;
  readonly containerd?: Version;
  readonly osId?: string;
}

export interface RenderedFile {
  readonly mode: number;
  /** The text, or the artifact key of content that is not in the plan. */
  readonly body: Uint8Array | { readonly key: string };
}

/** The files, by absolute path, that the steps for a fresh host would write. */
export function renderNode(plan: Plan, node: PlanNode, options: RenderOptions): Map<string, RenderedFile> {
  const surveyed = freshHost(plan, node, node.arch ?? "amd64", options.osId);
  const keys = [
    ...nodeArtifacts(surveyed).map(({ key }) => key),
    ...plan.spec.files.map((_, index) => `files/${index}`),
  ];
  // With no network there are no digests, so each blob is known by its key.
  const blobs = new Map(keys.map((key): [string, Blob] => [key, create(BlobSchema, { digest: key })]));
  const resolved = { addresses: options.addresses, podSubnets: allocatePodSubnets(plan, new Map()), blobs };
  const release = options.containerd ?? plan.runtime.defaultVersion(plan);
  const target = { ...surveyed, resolved: { ...resolved, containerd: release } };
  const files = new Map<string, RenderedFile>();
  for (const step of [...enteringSteps(target), ...stepsOf(compileNode(target))]) {
    const rendered = renderStep(step, release, files);
    if (rendered) files.set(...rendered);
  }
  return files;
}

/** The steps that write the cluster's configuration as it is made or joined. Blocks get their final content later. */
function enteringSteps(target: Target): Step[] {
  const { plan, node } = target;
  const first = plan.spec.nodes.find(isControlPlane);
  if (!first || !inCluster(plan, node)) return [];
  const distribution = distributionOf(plan);
  return node === first ? distribution.create(target) : distribution.join(target, { ...target, node: first });
}

function renderStep(
  { kind }: Step,
  release: Version,
  earlier: ReadonlyMap<string, RenderedFile>,
): [string, RenderedFile] | undefined {
  const text = ({ path, content }: DropIn, mode = 0o644): [string, RenderedFile] => [
    path,
    { mode, body: Buffer.from(content) },
  ];
  switch (kind.case) {
    case "file": {
      const { path, mode = 0o644, body } = kind.value;
      return [
        path,
        { mode, body: body.case === "blob" ? { key: body.value.digest } : (body.value ?? new Uint8Array()) },
      ];
    }
    case "block": {
      const { path, marker, content } = kind.value;
      const before = earlier.get(path)?.body;
      return text({ path, content: withBlock(before instanceof Buffer ? before.toString() : "", marker, content, "") });
    }
    case "containerd": {
      const config = renderContainerdConfig(kind.value, { release });
      return text({ path: CONFIG_FILE, content: config.text }, config.hasCredentials ? 0o600 : 0o644);
    }
    case "docker":
      return text({ path: DAEMON_FILE, content: formatSettings(JSON.parse(kind.value.settingsJson)) });
    case "dockerLogins": {
      const { path, logins, onlyIfPresent } = kind.value;
      const content = formatSettings(settle({}, loginSettings(logins, {}), []).settings);
      return onlyIfPresent ? undefined : text({ path, content }, 0o600);
    }
    case "kubeadmInit":
      return text({ path: KUBEADM_CONFIG, content: kind.value.cluster?.config ?? "" }, 0o600);
    case "kubeadmJoin":
      return text({ path: KUBEADM_CONFIG, content: kind.value.config }, 0o600);
    case "k3sEnter":
      return text({ path: K3S_ENTRY_FILE, content: kind.value.config }, 0o600);
    default: {
      const dropIn = dropInOf(kind);
      return dropIn && text(dropIn);
    }
  }
}
