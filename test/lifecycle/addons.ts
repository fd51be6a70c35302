import { posix } from "node:path";
import { expect } from "vitest";
import { stringify } from "yaml";
import { webTemplates, writeChart } from "../support/charts.ts";
import { busyboxImage, eventually, type LabCluster, type Registry, VERSIONS } from "../support/index.ts";

const IMAGE = "apps/web:1.0";
const PASSWORD = "hunter2-of-the-chart";

const crd = (plural: string, kind: string): object => ({
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: `${plural}.example.test` },
  spec: {
    group: "example.test",
    scope: "Namespaced",
    names: { plural, kind },
    versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }],
  },
});
const configMap = (name: string): object => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name } });

/** A chart whose image only the lab's registry has. */
export async function webChart(cluster: LabCluster, registry: Registry, version: string): Promise<string> {
  await registry.addImage(posix.join(registry.options.prefix ?? "", IMAGE), await busyboxImage());
  const files = {
    ...webTemplates(`docker.io/${IMAGE}`),
    "templates/crd.yaml": stringify(crd("sites", "Site")),
    "crds/crd.yaml": stringify(crd("pages", "Page")),
  };
  return writeChart(await cluster.lab.tempDir("chart"), version, files);
}

export function web(path: string, greeting: string, namespace = "shop"): object {
  return { name: "web", namespace, chart: { path }, values: { greeting }, secretValues: { "auth.password": PASSWORD } };
}

function notes(...objects: object[]): object {
  return { name: "notes", namespace: "notes", manifests: objects.map((object) => ({ content: stringify(object) })) };
}

async function names(cluster: LabCluster, ...args: string[]): Promise<string[]> {
  return (await cluster.kubectl(["get", ...args, "-o", "name"])).split("\n").filter(Boolean);
}

export function greeting(cluster: LabCluster, namespace = "shop"): Promise<string> {
  return cluster.kubectl(["-n", namespace, "exec", "deploy/web", "--", "wget", "-qO-", "127.0.0.1:8080"]);
}

/** Real Helm installs, upgrades and removes a chart whose image comes from the private registry. So go manifests. */
export async function addonsComeAndGo(cluster: LabCluster, registry: Registry): Promise<void> {
  const note = { apiVersion: "example.test/v1", kind: "Note", metadata: { name: "first" } };
  const first = [
    web(await webChart(cluster, registry, "1.0.0"), "hello"),
    notes(note, crd("notes", "Note"), configMap("a")),
  ];
  const installed = await cluster.apply({ spec: { addons: first, helm: { version: VERSIONS.helm } } }, "--verbose");
  expect(installed.stdout + installed.stderr).not.toContain(PASSWORD);
  expect(await greeting(cluster)).toContain("hello");
  expect(JSON.stringify(await registry.requests())).toContain("apps/web/manifests/1.0");
  expect(await names(cluster, "-n", "notes", "notes.example.test")).toEqual(["note.example.test/first"]);
  expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });

  const second = [
    web(await webChart(cluster, registry, "1.1.0"), "again"),
    notes(crd("notes", "Note"), configMap("b")),
  ];
  const diff = await cluster.attempt("diff", { spec: { addons: second } });
  expect(diff).toMatchObject({ exitCode: 3, stdout: expect.stringContaining("add-on web: web 1.0.0 to web 1.1.0") });
  await cluster.apply({ spec: { addons: second } });
  expect(await greeting(cluster)).toContain("again");
  expect(await names(cluster, "-n", "notes", "configmaps,notes.example.test")).toEqual([
    "configmap/b",
    "configmap/kube-root-ca.crt",
  ]);

  await cluster.apply({ spec: { addons: [] } });
  expect(await names(cluster, "-n", "shop", "deployments,secrets")).toEqual([]);
  expect(await names(cluster, "-n", "notes", "configmaps")).toEqual(["configmap/kube-root-ca.crt"]);
  expect(await names(cluster, "-n", "kube-system", "secrets", "-l", "kkctl.io/addon in (web,notes)")).toEqual([]);
  // kubectl fails if one of these is gone.
  await names(cluster, "crd/sites.example.test", "crd/notes.example.test", "ns/shop", "ns/notes");
}

/** A Helm that is killed leaves its release pending. The next apply goes on, and `--purge` leaves nothing. */
export async function killedHelmIsRecovered(cluster: LabCluster, registry: Registry): Promise<void> {
  await cluster.kubectl(["delete", "--ignore-not-found", "crd/sites.example.test", "crd/pages.example.test"]);
  const chart = await webChart(cluster, registry, "1.0.0");
  const stuck = cluster.attempt("apply", { spec: { addons: [web(chart, "", "outlet")] } });
  await eventually(async () => expect(await names(cluster, "-n", "outlet", "deployments")).toHaveLength(1), {
    timeout: 120_000,
  });
  const kill =
    'for p in /proc/[0-9]*; do [ "$p/exe" -ef /opt/kkctl/helm/helm ] && kill -9 "$(basename $p)"; done; true';
  for (const host of cluster.plan.hosts) await host.exec(kill);
  expect(await stuck).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("Deployment/web has 0 of 1 pods") });
  expect(await names(cluster, "-n", "outlet", "secrets", "-l", "status=pending-install")).toHaveLength(1);

  await cluster.apply({ spec: { addons: [web(chart, "back", "outlet")] } });
  expect(await greeting(cluster, "outlet")).toContain("back");

  await cluster.apply({ spec: { addons: [], helm: undefined } }, "--purge");
  await eventually(
    async () => {
      const left = await names(cluster, "crds,namespaces");
      expect(left.filter((name) => /sites|pages|outlet/.test(name))).toEqual([]);
    },
    { timeout: 60_000 },
  );
}
