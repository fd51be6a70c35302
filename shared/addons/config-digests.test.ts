import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { withConfigDigests } from "./config-digests.ts";

const USES = {
  volume: "volumes: [{name: v, configMap: {name: settings}}]",
  projected: "volumes: [{name: v, projected: {sources: [{configMap: {name: settings}}]}}]",
  variable: "containers: [{env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: mtu}}}]}]",
  variables: "initContainers: [{envFrom: [{configMapRef: {name: settings}}]}]",
};

const chartOf = ({ mtu = "1", other = "1", label = "1", use = USES.volume, kind = "DaemonSet" }) => `
kind: ConfigMap
metadata: {name: settings, labels: {chart: "${label}"}}
data: {mtu: "${mtu}"}
---
kind: ConfigMap
metadata: {name: other}
data: {a: "${other}"}
---
kind: ${kind}
metadata: {name: pods}
spec:
  template:
    metadata:
      labels: {app: a}
    spec:
      ${use}
`;

const templateOf = (options) => parseAllDocuments(withConfigDigests(chartOf(options)))[2].toJS().spec.template;

test.each(Object.entries(USES))("pods change with a ConfigMap that they take as a %s", (_, use) => {
  expect(templateOf({ use, mtu: "2" })).not.toEqual(templateOf({ use }));
  expect(templateOf({ use }).metadata.labels).toEqual({ app: "a" });
});

test("pods change with a ConfigMap's binary data", () => {
  const [one, other] = ["AA==", "AQ=="].map((bytes) =>
    chartOf({}).replace('data: {mtu: "1"}', `binaryData: {a: ${bytes}}`),
  );
  expect(withConfigDigests(one).split("---")[2]).not.toBe(withConfigDigests(other).split("---")[2]);
});

test("pods change neither with another ConfigMap nor with the labels of their own", () => {
  expect(templateOf({ other: "2", label: "2" })).toEqual(templateOf({}));
});

test.each([{ use: "containers: []" }, { kind: "Job" }])("%j is left as it is", (options) => {
  expect(withConfigDigests(chartOf(options))).toBe(chartOf(options));
});
