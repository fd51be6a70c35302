import { expect, test } from "vitest";
import { shortfallOf } from "./cluster-objects.ts";

const of = (kind, spec, status) =>
  shortfallOf(
    { apiVersion: kind === "Job" ? "batch/v1" : "apps/v1", kind },
    { metadata: { generation: 2 }, spec, status: { observedGeneration: 2, ...status } },
  );
const one = { replicas: 1, readyReplicas: 1, updatedReplicas: 1 };

test.each([
  ["Deployment", {}, one, undefined],
  ["Deployment", { replicas: 0 }, {}, undefined],
  ["Deployment", {}, { ...one, observedGeneration: 1 }, "has not been taken up by its controller"],
  ["Deployment", {}, { ...one, replicas: 2 }, "still has pods of an earlier version"],
  ["Deployment", {}, { ...one, readyReplicas: 0 }, "has 0 of 1 pods ready"],
  ["StatefulSet", {}, { ...one, updatedReplicas: 0 }, "has 0 of 1 pods up to date"],
  ["StatefulSet", { updateStrategy: { type: "OnDelete" } }, { ...one, updatedReplicas: 0 }, undefined],
  ["DaemonSet", {}, { desiredNumberScheduled: 3, updatedNumberScheduled: 3, numberReady: 2 }, "has 2 of 3 pods ready"],
  ["Job", {}, {}, "is not Complete"],
  ["Job", {}, { conditions: [{ type: "Complete", status: "True" }] }, undefined],
])("%s with %j and %j: %s", (kind, spec, status, expected) => expect(of(kind, spec, status)).toBe(expected));
