// KubeSphere and Hybridnet are not run. Their makers' charts are installed on an API server that starts no pods, and
// what kkctl knows of KubeSphere's installer is held against that installer's own files.
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { INSTALLER_RELEASES } from "../../compile/addons/built-in/kubesphere/installer-images.ts";
import { plannedAddons } from "../../compile/addons/planned.ts";
import { planFromDocument } from "../../compile/load.ts";
import { nameImage } from "../../plan/model/image-names.ts";
import { documentsIn } from "../../shared/addons/documents.ts";
import { imagesOf, withImagesRenamed } from "../../shared/addons/images.ts";
import { merged } from "../../shared/containerd/tables.ts";
import { formatImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { startApiServer } from "../support/api-server.ts";
import { createLab, helmPath, kubernetesBinaries } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { upstreamPath } from "./location.ts";

const FLAT = { registry: "depot.example.test:8443/team", namespace: "all" };
const hybridnet = (network) => ({ kubernetes: { network: { plugin: "hybridnet", ...network } } });
const UNDERLAY = {
  ...{ name: "vlan", type: "Underlay", mode: "VLAN", netID: 7, nodeSelector: { rack: "a" } },
  subnets: [
    { name: "vlan", cidr: "192.0.2.0/24", gateway: "192.0.2.254", start: "192.0.2.9", excludeIPs: ["192.0.2.99"] },
  ],
};
const CHARTS = {
  "alibaba.github.io/hybridnet/hybridnet-0.6.6.tgz": hybridnet({ version: "0.6.6" }),
  "alibaba.github.io/hybridnet/hybridnet-0.6.8.tgz": hybridnet({ hybridnet: { networks: [UNDERLAY] } }),
  "charts.kubesphere.io/main/ks-core-1.1.3.tgz": { kubesphere: { version: "v4.1.2" } },
  "charts.kubesphere.io/main/ks-core-1.1.4.tgz": { kubesphere: { version: "v4.1.3", adminPassword: "A9 secret" } },
};
const installerFile = (release, path) => `raw.githubusercontent.com/kubesphere/ks-installer/${release}/${path}`;
const [IMAGES, SAMPLE] = ["roles/download/defaults/main.yml", "deploy/cluster-configuration.yaml"];

function planOf(spec) {
  const nodes = [{ name: "cp", address: "192.0.2.1", roles: ["control-plane", "worker"] }];
  const base = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, storage: { local: {} } } };
  return planFromDocument({ metadata: { name: "p" }, spec: merged(base, spec) as never });
}

const sorted = (refs) => [...new Set(refs.map(formatImageRef))].sort();
const imagesIn = (text) =>
  sorted(
    documentsIn(text)
      .flatMap(imagesOf)
      .map(({ source }) => source),
  );

describeUpstream("KubeSphere and Hybridnet on an API server", { files: Object.keys(CHARTS) }, () => {
  let lab, api, folder;
  beforeAll(async () => {
    lab = await createLab();
    [api, folder] = await Promise.all([startApiServer(lab, ["--allow-privileged"]), lab.tempDir("objects")]);
  });
  afterAll(() => lab?.destroy());

  async function file(name, text) {
    await writeFile(join(folder, name), text);
    return join(folder, name);
  }
  const apply = async (text, ...flags) =>
    api.kubectl(
      "apply",
      "--server-side",
      "--force-conflicts",
      "--validate=strict",
      ...flags,
      "-f",
      await file("objects", text),
    );

  async function helm(major, command, plan, { name, namespace, chart }, ...flags) {
    const texts = chart.values(plan, plan.spec.images);
    const values = await Promise.all(
      texts.map(async (text, index) => `--values=${await file(index.toString(), text)}`),
    );
    const args = [...command, name, upstreamPath(chart.key), ...values, `--namespace=${namespace}`, ...flags];
    const env = { HOME: folder, KUBECONFIG: api.kubeconfig };
    return (await lab.exec([await helmPath(major), ...args], { env })).stdout;
  }

  it.each(Object.entries(CHARTS))("%s has the pinned images, and renaming misses none", async (key, spec) => {
    const [published, renamed] = [planOf(spec), planOf({ ...spec, images: FLAT })];
    const addon = plannedAddons(published).find(({ chart }) => chart?.key === key);
    const render = (plan) => helm(4, ["template"], plan, addon, "--kube-version=v1.34.3", "--skip-tests");
    expect(imagesIn(await render(published))).toEqual(sorted(addon.pinnedImages));

    const names = addon.pinnedImages.map((ref) => [
      formatImageRef(ref),
      formatImageRef(nameImage(ref, renamed.spec.images)),
    ]);
    const rendered = await render(renamed);
    // Helm 3 lets nothing rename a hook's image, so the values must.
    const ofHooks = documentsIn(rendered)
      .flatMap(imagesOf)
      .filter(({ hook }) => hook);
    expect(ofHooks.filter(({ source }) => source.registry.host === "docker.io")).toEqual([]);
    const installed = withImagesRenamed(rendered, Object.fromEntries(names));
    expect(imagesIn(installed)).toEqual(names.map(([, name]) => name).sort());
    expect(installed.match(/docker\.io\/\S+/g)).toBeNull();
  });

  it.each(Object.entries(CHARTS).filter((_, index) => index % 2 === 1))("takes %s, and again", async (key, spec) => {
    const plan = planOf(spec);
    const addons = plannedAddons(plan).filter(({ name }) => /^(hybridnet|ks-)/.test(name));
    const flags = ["--create-namespace", "--no-hooks", "--server-side=false"];
    const install = () => helm(4, ["upgrade", "--install"], plan, addons[0], ...flags);
    expect(await install()).toContain("STATUS: deployed");
    // No pod serves them.
    await api.kubectl("delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--all");
    for (const { manifests } of addons.slice(1)) await apply(manifests[0].content);
    expect(await install()).toContain("REVISION: 2");
    if (key.includes("hybridnet")) {
      const ranges = await api.kubectl("get", "subnets", "-o=jsonpath={.items[*].spec.range.cidr}");
      expect(ranges).toBe("10.233.64.0/18 192.0.2.0/24");
    } else {
      expect(await api.kubectl("get", "users.iam.kubesphere.io", "admin", "-o=jsonpath={.spec.password}")).toBe(
        "A9 secret",
      );
    }
  });

  it("takes KubeSphere 3's installer, with its configuration and the jobs that copy etcd's certificates", async () => {
    const plan = planOf({ kubesphere: { version: "v3.4.1", configuration: { etcd: { monitoring: true } } } });
    const [{ content }] = plannedAddons(plan).at(-1).manifests;
    await apply(JSON.stringify({ apiVersion: "v1", kind: "Namespace", metadata: { name: "kubesphere-system" } }));
    await apply(String(documentsIn(content)[0]));
    await api.kubectl("wait", "--for=condition=Established", "crd/clusterconfigurations.installer.kubesphere.io");
    await apply(content);
    const etcd = await api.kubectl("-n", "kubesphere-system", "get", "cc", "ks-installer", "-o=jsonpath={.spec.etcd}");
    expect(JSON.parse(etcd)).toEqual({ monitoring: true, endpointIps: "192.0.2.1", port: 2379, tlsEnable: true });

    const job = documentsIn(content).find((document) => document.get("kind") === "Job");
    const [{ command, volumeMounts }] = job.toJS().spec.template.spec.containers;
    const certs = await lab.tempDir("certs");
    const env = { HOME: folder, KUBECONFIG: api.kubeconfig, PATH: `${await kubernetesBinaries()}:${process.env.PATH}` };
    for (const text of ["first", "renewed"]) {
      for (const { mountPath } of volumeMounts) await writeFile(mountPath.replace("/certs", certs), text);
      await lab.exec(
        command.map((word) => word.replace("=/certs", `=${certs}`)),
        { env },
      );
    }
    const secret = ["-n", "kubesphere-monitoring-system", "get", "secret", "kube-etcd-client-certs"];
    const data = JSON.parse(await api.kubectl(...secret, "-o=jsonpath={.data}"));
    const renewed = btoa("renewed");
    expect(data).toEqual({ "etcd-client-ca.crt": renewed, "etcd-client.crt": renewed, "etcd-client.key": renewed });
  });
});

/** The images in the installer's own list, named as its templates do for a configuration. */
function listedImages(release, { local_registry: registry, namespace_override: override }) {
  const prefix = (usual) => (registry ? `${registry}/` : usual);
  const variables = {
    ...parse(readFileSync(upstreamPath(installerFile(release, IMAGES)), "utf8"), {
      schema: "failsafe",
      uniqueKeys: false,
    }),
    ...{ base_repo: prefix(""), quay_image_repo: prefix("quay.io/"), ghcr_image_repo: prefix("ghcr.io/") },
    ...{ base_library_repo: registry ? `${registry}/${override ?? "library"}/` : "", ks_version: release },
  };
  const expand = (text) =>
    text
      .replace(/\{\{ *namespace_override *\| *default\('(\w+)'\) *\}\}/g, (_, usual) => override ?? usual)
      .replace(/\{\{ *(\w+) *\}\}/g, (_, name) => expand(variables[name]));
  // The list has an older tag of kubectl than the playbooks use.
  const images = { ...variables.images, ks_kubectl: { repo: "{{ ks_kubectl_repo }}", tag: "{{ ks_kubectl_tag }}" } };
  return Object.values<Record<string, string>>(images).map(({ repo, tag, group }) => ({
    name: formatImageRef(parseImageRef(expand(`${repo}:${tag}`))),
    group,
  }));
}

/** The configuration with every part that has a switch turned on. */
function allOn(value) {
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, key === "enabled" || allOn(inner)]));
}

/** What only users' own pipelines, examples and debugging start, and a part that the playbooks never set up. */
const NOT_KKCTLS = /\/(builder-|s2irun|s2i-binary|netshoot|k8s-prometheus-adapter|.*-centos7|.*-runtime:)/;
const files = INSTALLER_RELEASES.flatMap((release) => [IMAGES, SAMPLE].map((path) => installerFile(release, path)));

describeUpstream("KubeSphere 3's installer", { files }, () => {
  const namings = [{}, { registry: FLAT.registry }, FLAT];
  const cases = INSTALLER_RELEASES.flatMap((release) => namings.map((images) => [release, images] as const));

  it.each(cases)("%s pulls the images that the plan lists, with the names %j", (version, images) => {
    const sample = parse(readFileSync(upstreamPath(installerFile(version, SAMPLE)), "utf8")).spec;
    const more = { multicluster: { clusterRole: "host" }, network: { topology: { type: "weave-scope" } } };
    const switches = { monitoring: { grafana: { enabled: true } }, gatekeeper: { enabled: true } };
    const configuration = [allOn(sample), more, switches].reduce(merged);
    const plan = planOf({ kubernetes: { version: "v1.23.17" }, kubesphere: { version, configuration }, images });
    const { manifests, pinnedImages, declaredImages, spareImages } = plannedAddons(plan).at(-1);
    const sent = documentsIn(manifests[0].content).find((one) => one.get("kind") === "ClusterConfiguration");

    const planned = [...pinnedImages, ...declaredImages, ...spareImages].map((ref) => nameImage(ref, plan.spec.images));
    const listed = listedImages(version, sent.toJS().spec).filter(
      ({ name, group }) => group !== "example-images" && !NOT_KKCTLS.test(name),
    );
    expect(sorted(planned)).toEqual([...new Set(listed.map(({ name }) => name))].sort());
  });
});
