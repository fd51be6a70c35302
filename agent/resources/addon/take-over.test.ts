import { create } from "@bufbuild/protobuf";
import { afterEach, expect, test, vi } from "vitest";
import { AddonSchema } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { guard } from "./install.ts";

afterEach(() => vi.restoreAllMocks());

const deployment = (name, matchLabels, image) => ({
  apiVersion: "apps/v1",
  kind: "Deployment",
  metadata: { name },
  spec: { selector: { matchLabels }, template: { spec: { containers: [{ image }] } } },
});

/** What a diff says of the add-on `app`, in a cluster with this Deployment and these add-ons' records. */
async function diffOf(fields, running, records = []) {
  const objects = {
    "/apis/apps/v1": { resources: [{ name: "deployments", kind: "Deployment", namespaced: true }] },
    [`/apis/apps/v1/namespaces/home/deployments/${running.metadata.name}`]: running,
  };
  const secrets = records.map((record) => ({ data: { record: btoa(JSON.stringify(record)) } }));
  const api = {
    get: async (path) => objects[path],
    list: async (path) => (path.endsWith("kube-system/secrets") ? secrets : []),
  };
  vi.spyOn(KubeApi, "open").mockResolvedValue(api as never);
  const spec = create(AddonSchema, { name: "app", namespace: "home", ...fields });
  return (await guard(spec, { signal: new AbortController().signal } as never)).summary;
}

const WEB = { manifests: [JSON.stringify(deployment("web", { app: "web" }, "example.test/web:v4.2.4"))] };

test("says which running workload a new add-on replaces, and with what", async () => {
  expect(await diffOf(WEB, deployment("other", {}, "a"))).toBe("install the add-on app (manifests)");
  expect(await diffOf(WEB, deployment("web", { app: "web" }, "example.test/web:v4.3.0"))).toBe(
    "install the add-on app (manifests), taking over Deployment/web, which runs example.test/web:v4.3.0",
  );
});

test("refuses a workload that the cluster would not let it change, before its Service is pointed elsewhere", async () => {
  const ofHelm = deployment("web", { "app.kubernetes.io/name": "web" }, "example.test/web:v4.2.4");
  await expect(diffOf(WEB, ofHelm)).rejects.toThrow("Deployment/web with another selector");
  const leaving = {
    name: "old",
    objects: [{ apiVersion: "apps/v1", kind: "Deployment", name: "web", namespace: "home" }],
  };
  expect(await diffOf(WEB, ofHelm, [leaving])).toBe("install the add-on app (manifests)");
});

const versioned = (planned, tag) =>
  diffOf(
    { chart: { label: "core" }, version: { planned, deployment: "api" } },
    deployment("api", {}, `example.test:5000/api:${tag}`),
  );

test.each([
  ["v4.1.2", "v4.1.3"],
  ["v3.4.1", "v4.1.2"],
  ["v4.1.3", "v3.4.1"],
])("refuses %s where %s runs", async (planned, tag) => {
  await expect(versioned(planned, tag)).rejects.toThrow(`is ${planned}, and cannot use the data of ${tag}`);
});

test.each(["v4.1.2", "v4.1.3", "v4.1.3-patch.1", "latest"])("lets v4.1.3 follow %s", async (tag) => {
  expect(await versioned("v4.1.3", tag)).toBe("install the add-on app (core)");
});
