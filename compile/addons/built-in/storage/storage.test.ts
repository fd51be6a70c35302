import { expect, test } from "vitest";
import { formatImageRef } from "../../../../shared/registry/reference.ts";
import { planFromDocument } from "../../../load.ts";
import { planPackages } from "../../../preview/fresh-host.ts";
import { addonImages, needsRendering, plannedAddons } from "../../planned.ts";

const NFS = { server: "192.0.2.41", path: "/export" };

function planWith(storage, more = {}) {
  const nodes = [{ name: "cp", address: "192.0.2.1", roles: ["control-plane", "worker"] }];
  const kubernetes = { version: "v1.34.3", network: { plugin: "flannel" }, storage, ...more };
  return planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } as never });
}

const defaultsOf = (storage) =>
  plannedAddons(planWith(storage)).flatMap(({ storageClass }) => (storageClass?.isDefault ? [storageClass.name] : []));

test("the local class is the default unless the plan chooses another, or none", () => {
  expect(defaultsOf({ local: {}, nfs: NFS })).toEqual(["local"]);
  expect(defaultsOf({ local: {}, nfs: { ...NFS, default: true } })).toEqual(["nfs-client"]);
  expect(defaultsOf({ local: { default: false }, nfs: NFS })).toEqual([]);
});

test("the images are known with no network, the helper's too", () => {
  const plan = planWith({ local: {}, nfs: NFS }, { network: { plugin: "bridge" } });
  expect(needsRendering(plan)).toBe(false);
  expect(addonImages(plan).map(({ source }) => formatImageRef(source))).toEqual([
    "docker.io/openebs/linux-utils:3.3.0",
    "docker.io/openebs/provisioner-localpv:3.3.0",
    "registry.k8s.io/sig-storage/nfs-subdir-external-provisioner:v4.0.2",
  ]);
});

test.each([
  ["debian 13", "nfs-common"],
  ["rocky 9", "nfs-utils"],
])("a bundle for %s gets %s", (system, name) => {
  const [os, version] = system.split(" ");
  const namesFor = (storage) => planPackages(planWith(storage), { os, version }, "amd64").map((found) => found.name);
  expect(namesFor({ nfs: NFS })).toContain(name);
  expect(namesFor({ local: {} })).not.toContain(name);
});

test("a class does not wait for pods where the network is a later add-on", () => {
  expect(plannedAddons(planWith({ local: {} }, { network: { plugin: "none" } }))).toMatchObject([{ wait: false }]);
});

test("k3s takes a class once it has no default of its own", () => {
  expect(() => planWith({ local: {} }, { distribution: "k3s" })).toThrow("k3s has a default storage class");
  expect(() => planWith({ nfs: { ...NFS, default: true } }, { distribution: "k3s" })).toThrow("k3s has a default");
  const plan = planWith({ local: {} }, { distribution: "k3s", k3s: { disable: ["local-storage"] } });
  expect(plannedAddons(plan).map(({ name }) => name)).toEqual(["kkctl-local-storage"]);
});

test.each([
  [{ local: { default: true }, nfs: { ...NFS, default: true } }, "both storage classes are the default"],
  [{ local: { className: "data" }, nfs: { ...NFS, className: "data" } }, "two classes are named data"],
  [{ local: { path: "/var/lib/etcd/volumes" } }, "which a reset clears"],
  [{ local: { path: "/" } }, "root folder"],
  [{ nfs: { server: "192.0.2.41:/export", path: "/" } }, "is not a host name"],
])("refuses %j", (storage, message) => {
  expect(() => planWith(storage)).toThrow(message);
});
