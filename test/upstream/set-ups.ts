// The clusters that run on virtual hosts. test/hosts/upstream-parts.test.ts holds their parts against kkctl.
import { readFileSync } from "node:fs";
import { VERSIONS } from "../lab/versions.ts";
import type { Parts } from "./folder.ts";
import { upstreamPath } from "./location.ts";

/** Fields to merge over the spec of the lab's plan, and what kkctl then asks for that the lab does not have. */
export interface SetUp extends Required<Parts> {
  spec: Record<string, unknown>;
}

export const CALICO_IPIP: SetUp = {
  spec: { kubernetes: { network: { plugin: "calico", installFrom: "manifest", version: "v3.31.3" } } },
  files: ["raw.githubusercontent.com/projectcalico/calico/v3.31.3/manifests/calico.yaml"],
  images: ["node", "cni", "kube-controllers"].map((component) => `quay.io/calico/${component}:v3.31.3`),
};

export const CILIUM: SetUp = {
  spec: { kubernetes: { network: { plugin: "cilium" } } },
  files: ["helm.cilium.io/cilium-1.19.1.tgz"],
  images: [
    "quay.io/cilium/cilium:v1.19.1",
    "quay.io/cilium/cilium-envoy:v1.35.9-1770979049-232ed4a26881e4ab4f766f251f258ed424fff663",
    "quay.io/cilium/operator-generic:v1.19.1",
  ],
};

export const KUBE_OVN: SetUp = {
  spec: { kubernetes: { network: { plugin: "kube-ovn" } } },
  files: ["kubeovn.github.io/kube-ovn/kube-ovn-v1.15.0.tgz"],
  images: ["docker.io/kubeovn/kube-ovn:v1.15.0"],
};

const K3S_VERSION = `${VERSIONS.kubernetes}+k3s1`;
const K3S_RELEASE = `github.com/k3s-io/k3s/releases/download/${K3S_VERSION}`;
/** Only a release knows its images' tags. kkctl does not fetch this list, but a plan has its lines. */
export const K3S_IMAGE_LIST = `${K3S_RELEASE}/k3s-images.txt`;
const K3S_DISABLED = ["traefik", "servicelb", "local-storage", "metrics-server"];
const OF_DISABLED = /(traefik|klipper-lb|local-path-provisioner|busybox|metrics-server):/;

/** k3s with its own Flannel and none of its optional components. It pulls the images in `list`. */
export function k3s(list = folderText(K3S_IMAGE_LIST)): SetUp {
  const images = list.match(/\S+/g) ?? [];
  const kubernetes = {
    distribution: "k3s",
    version: K3S_VERSION,
    k3s: { disable: K3S_DISABLED, images },
    network: { plugin: "flannel", cniVersion: undefined },
    // k3s brings these itself, and refuses the lab's settings for them.
    ...{ etcd: undefined, dns: undefined, kubeProxy: undefined },
  };
  return {
    spec: { containerd: undefined, kubernetes },
    files: [`${K3S_RELEASE}/k3s`, `${K3S_RELEASE}/sha256sum-amd64.txt`, K3S_IMAGE_LIST],
    images: images.filter((image) => !OF_DISABLED.test(image)),
  };
}

function folderText(key: string): string {
  const path = upstreamPath(key);
  return path ? readFileSync(path, "utf8") : "";
}
