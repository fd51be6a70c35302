import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { execa } from "execa";
import { expect, it, onTestFinished } from "vitest";
import { stringify } from "yaml";
import { mirroredUrl } from "../../supply/downloads/kubekey-mirror.ts";
import { kubekeyFiles } from "../adoption/kubekey-file.ts";
import { createAuthority } from "../lab/services/certificates.ts";
import { sendFile } from "../lab/services/files.ts";
import { put } from "../lab/shell.ts";
import { bare } from "../lab/versions.ts";
import { kkctlJson } from "../support/bundles.ts";
import {
  createLab,
  downloadsFolder,
  kubernetesImages,
  LabCluster,
  runtimeVersions,
  serveFolder,
  startRegistry,
  tempDir,
} from "../support/index.ts";
import { isoPath } from "../support/isos.ts";
import { describeUpstream } from "./folder.ts";
import { hostForKubeKey, KUBEKEY_3, KUBEKEY_4, unpackKubeKey } from "./kubekey.ts";
import { OLD, PARTS } from "./kubekey-cluster.ts";
import { UPSTREAM } from "./location.ts";

const FLANNEL = ["ghcr.io/flannel-io/flannel:v0.27.4", "ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1"];
const FLANNEL_CHART = "flannel-io.github.io/flannel/flannel-v0.27.4.tgz";
const FLANNEL_MANIFEST = "raw.githubusercontent.com/flannel-io/flannel/v0.27.4/Documentation/kube-flannel.yml";
/** KubeKey v4 takes a registry with a port for a path on Docker Hub. */
const REGISTRY = "registry.example.test";
const BINARIES = PARTS.files.filter((key) => key !== KUBEKEY_3);

/** Has KubeKey export on a host of its own, in a lab that is gone before the cluster's starts. */
async function exported(program: string, nameOf: (source: string) => string, run): Promise<string> {
  const lab = await createLab();
  try {
    const [host, registry] = await Promise.all([hostForKubeKey(lab, "outside"), startRegistry(lab, { port: 80 })]);
    await host.copyIn(await unpackKubeKey(lab, program), "/root/kk");
    await host.exec(`chmod +x /root/kk && echo ${lab.address} ${REGISTRY} >>/etc/hosts`);
    const own = (await kubernetesImages(OLD)).filter(({ source }) => !source.includes("/etcd:"));
    for (const image of own) await registry.addImage(nameOf(image.source), image);
    for (const image of FLANNEL) {
      const copy = [`oci:${UPSTREAM}/images/${image.replace(":", "/")}`, `docker://${registry.host}/${nameOf(image)}`];
      await lab.exec(["skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", ...copy]);
    }
    const images = [...own.map(({ source }) => source), ...FLANNEL].map((name) => `${REGISTRY}/${nameOf(name)}`);
    const inside = await run({ lab, host, images });
    const artifact = join(tempDir("artifact"), basename(inside));
    const [entry, ...args] = host.entry();
    await execa(entry, [...args, "cat", inside], { stdout: { file: artifact }, buffer: false });
    return artifact;
  } finally {
    await lab.destroy();
  }
}

/** One host with no package repository, in a lab that serves nothing. The files name no version but Kubernetes'. */
async function airGap(variant: "bare" | "containerd") {
  const lab = await createLab({ cluster: true });
  onTestFinished(() => lab.destroy());
  const host = await lab.up("n1", { variant });
  await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
  const cluster = new LabCluster(lab, { hosts: [host] });
  const files = (downloads: object) =>
    kubekeyFiles(lab, [host], {
      spec: {
        kubernetes: { version: OLD, proxyMode: "iptables", nodelocaldns: false },
        network: { plugin: "flannel" },
        system: { debs: ["iso-needs-hello"] },
      },
      overlay: {
        downloads,
        containerd: { version: undefined, runcVersion: undefined },
        kubernetes: { network: undefined, etcd: undefined, dns: { imageTag: undefined } },
      },
    });
  const expectRuns = async (plan: string) => {
    await cluster.kubectl(["wait", "--for=condition=Ready", "pods", "--all", "--all-namespaces", "--timeout=120s"]);
    expect(await cluster.readiness()).toEqual({ n1: "True" });
    expect(await host.output("readlink /proc/$(systemctl show -p MainPID --value kkctl-etcd)/exe")).toContain(
      "v3.5.24",
    );
    expect(await host.exists("/usr/share/iso-hello/version")).toBe(true);
    expect(await host.output("containerd --version")).toContain(
      bare((await runtimeVersions(variant === "bare" ? "containerd-1.7" : variant)).containerd),
    );
    // The coordinator remembers the artifact's files, and its versions.
    expect(await kkctlJson(["diff", plan], { lab })).toMatchObject({ nodes: [] });
  };
  return { lab, host, cluster, files, expectRuns };
}

describeUpstream("an artifact of KubeKey v3", { files: [...PARTS.files, FLANNEL_MANIFEST], images: FLANNEL }, () => {
  const tags = { pause: "pause:3.9", coredns: "coredns:1.9.3" };
  const nameOf = (source: string) => `kubesphereio/${tags[basename(source).split(":")[0]] ?? basename(source)}`;

  it("installs a cluster with no network, once the plugin's manifest is carried in", async () => {
    const artifact = await exported(KUBEKEY_3, nameOf, async ({ lab, host, images }) => {
      const server = await serveFolder(lab, UPSTREAM);
      await host.copyIn(await isoPath("debs"), "/root/debs.iso");
      const releases = { helm: "v3.18.5", cni: "v1.2.0", etcd: "v3.5.24", crictl: "v1.29.0" };
      const spec = {
        arches: ["amd64"],
        operatingSystems: [
          { arch: "amd64", id: "debian", version: "13", repository: { iso: { localPath: "/root/debs.iso" } } },
        ],
        kubernetesDistributions: [{ type: "kubernetes", version: OLD }],
        components: {
          ...Object.fromEntries(Object.entries(releases).map(([name, version]) => [name, { version }])),
          containerRuntimes: [{ type: "containerd", version: "1.7.13" }],
        },
        images,
        registry: { auths: { [REGISTRY]: { plainHTTP: true } } },
      };
      const header = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Manifest", metadata: { name: "sample" } };
      await host.writeFile("/root/manifest.yaml", stringify({ ...header, spec }));
      await host.writeFile("/root/get", `curl --fail --silent --output "$1" "${server.url}/\${2#https://}"\n`);
      await host.exec(
        "cd /root && ./kk artifact export -m manifest.yaml -o site.tar.gz --download-cmd 'sh /root/get %s %s'",
      );
      return "/root/site.tar.gz";
    });
    await kkctlJson(["bundle", "verify", artifact]);

    // The host's own containerd stays, though the artifact has one.
    const { lab, host, files, expectRuns } = await airGap("containerd");
    const folder = await lab.tempDir("carried");
    const plan = await files({ folder });
    const { problems } = await kkctlJson(["apply", plan, "--bundle", artifact], { lab, status: 2 });
    expect(problems.filter(({ warning }) => !warning)).toMatchObject([
      { code: "bundle-incomplete", message: expect.stringContaining(FLANNEL_MANIFEST) },
    ]);
    expect(await host.exists("/usr/share/iso-hello")).toBe(false);
    await put(join(folder, FLANNEL_MANIFEST), await readFile(join(UPSTREAM, FLANNEL_MANIFEST)));
    await kkctlJson(["apply", plan, "--bundle", artifact], { lab });
    await expectRuns(plan);
  });
});

describeUpstream(
  "an artifact of KubeKey v4",
  { files: [KUBEKEY_4, ...BINARIES, FLANNEL_CHART], images: FLANNEL },
  () => {
    const nameOf = (source: string) =>
      source.replace(/^[^/]+\/(?=.*\/)/, "").replace(/^registry\.k8s\.io/, "kubernetes");

    /** Serves each file only where kkctl would look for it on KubeKey's mirror, which KubeKey thereby confirms. */
    async function startMirror(lab) {
      const authority = await createAuthority(await lab.tempDir("ca"));
      const { cert, key } = await authority.issue([lab.address]);
      const pathOf = (name: string) =>
        mirroredUrl({ downloads: { kubekeyMirror: "v4" } }, name.replace("/coreos/", "/etcd-io/"))?.pathname;
      const places = new Map([...BINARIES, FLANNEL_CHART].map((name) => [pathOf(name), join(UPSTREAM, name)]));
      places.set(
        "/github.com/kubesphere/kubekey/releases/download/iso-latest/debian-13-debs-amd64.iso",
        await isoPath("debs"),
      );
      const { containerd, runc } = await runtimeVersions("containerd-1.7");
      const archive = `github.com/containerd/containerd/releases/download/${containerd}/containerd-${bare(containerd)}-linux-amd64.tar.gz`;
      for (const name of [archive, `github.com/opencontainers/runc/releases/download/${runc}/runc.amd64`])
        places.set(pathOf(name), join(await downloadsFolder(), name));
      const server = createServer({ cert: await readFile(cert), key: await readFile(key) }, (request, response) => {
        // KubeKey insists on these, and they are of no use to kkctl.
        if (/oras|nerdctl/.test(request.url)) return void response.end(gzipSync(""));
        request.url = places.get(request.url) ?? "/absent";
        void sendFile("/", request, response);
      });
      return { host: `${lab.address}:${(await lab.listen(server)).port}`, ca: authority.cert, containerd, runc };
    }

    it("installs a cluster with no network", async () => {
      const artifact = await exported(KUBEKEY_4, nameOf, async ({ lab, host, images }) => {
        const mirror = await startMirror(lab);
        await host.copyIn(mirror.ca, "/root/ca.crt");
        const spec = {
          zone: "cn",
          cri: { registry: { auths: [{ registry: REGISTRY, plain_http: true }] } },
          download: {
            cn_host: mirror.host,
            kubernetes: { kube_version: [OLD] },
            // KubeKey misspells the key for runc.
            cri: { crictl_version: ["v1.29.0"], containerd_version: [mirror.containerd], runc_versioin: [mirror.runc] },
            cni: { type: ["flannel"], cni_plugins_version: ["v1.2.0"] },
            storage_class: { local: { enabled: false } },
            iso: ["debian-13-debs"],
            images: { manifests: images },
          },
        };
        await host.writeFile(
          "/root/config.yaml",
          stringify({ apiVersion: "kubekey.kubesphere.io/v1", kind: "Config", spec }),
        );
        await host.exec(
          "cd /root && SSL_CERT_FILE=/root/ca.crt ./kk artifact export --config config.yaml --workdir /root/work",
        );
        return "/root/work/artifact/kubekey-artifact.tgz";
      });
      await kkctlJson(["bundle", "verify", artifact]);

      const { lab, host, files, expectRuns } = await airGap("bare");
      const plan = await files({ folder: await lab.tempDir("empty") });
      await kkctlJson(["apply", plan, "--bundle", artifact], { lab });
      await expectRuns(plan);
      expect(await host.output("kubectl --kubeconfig /etc/kubernetes/admin.conf get secrets -A -o name")).toContain(
        "sh.helm.release.v1.flannel",
      );
    });
  },
);
