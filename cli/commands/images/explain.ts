import { type ExplainedHost, type Explanation, explainPull } from "../../../compile/images/explain.ts";
import type { Source } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ProbeImageResponse } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { ProbeAttempt } from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import { printable } from "../../../shared/terminal.ts";
import { parseArgument } from "../../../shared/values/invalid-value.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface ExplainFlags extends OutputOptions {
  readonly node?: string;
  readonly context?: string;
}

export async function explain(path: string, typed: string, flags: ExplainFlags): Promise<void> {
  const { node } = flags;
  const image = parseArgument(parseImageRef, typed);
  const { plan, input } = await readPlan(
    path,
    node === undefined ? { needs: [], hostless: true } : { needs: ["secrets"] },
  );
  const explanation = explainPull(plan, image);
  const ref = formatImageRef(explanation.ref);
  let probed: ProbeImageResponse | undefined;
  if (node !== undefined) {
    const { withCoordinator } = await import("../../../client/connect.ts");
    probed = await withCoordinator(flags, (client) => client.probeImage({ plan: input, node, image: ref }));
  }
  const { present, routedBy, rehearsedBy, attempts = [] } = probed?.result ?? {};
  const json = {
    source: formatImageRef(image),
    ref,
    hosts: explanation.hosts.map((host) => ({
      ...host,
      sources: host.sources.map(({ file, line, field }) => ({ file, line, field })),
    })),
    ...(probed && {
      probe: {
        node,
        present,
        routedBy: routedBy || null,
        rehearsedBy: rehearsedBy || null,
        attempts: attempts.map(({ url, cause, detail, endsPull }) => ({ url, cause: cause || null, detail, endsPull })),
      },
    }),
  };
  const lines = [...describe(image, explanation), ...(node && probed ? describeProbe(node, probed) : [])];
  report(flags, { text: printable(`${lines.join("\n")}\n`), json, problems: probed?.problems });
}

function describe(image: ImageRef, { ref, renamedBy, offlineBy, hosts }: Explanation): string[] {
  const name = formatImageRef(image);
  return [
    renamedBy ? `${name} is pulled as ${formatImageRef(ref)} (${placeOf(renamedBy)})` : name,
    ...hosts.flatMap(describeHost),
    ...(offlineBy ? ["", `The image's own registry is never asked (${placeOf(offlineBy)}).`] : []),
  ];
}

function describeHost(host: ExplainedHost, index: number): string[] {
  const rows = [
    ["address", host.address],
    ["proxy", host.proxy],
    ["trust", host.trust],
    [
      "login",
      [host.credentials, host.clientCertificate && "a client certificate"].filter(Boolean).join(" and ") || "none",
    ],
    ...host.sources.map((source) => ["plan", placeOf(source)]),
  ];
  const details = rows.flatMap(([label, value]) => (value ? [`   ${`${label}:`.padEnd(9)}${value}`] : []));
  return ["", `${index + 1}. ${host.url} (${host.role === "mirror" ? "mirror" : "its own registry"})`, ...details];
}

function describeProbe(node: string, { result }: ProbeImageResponse): string[] {
  const outcome = ({ url, cause, detail }: ProbeAttempt, index: number): string => {
    const isBarred = result?.attempts.slice(0, index).some(({ endsPull }) => endsPull);
    const serves = isBarred ? "has the image, but a pull does not get this far" : "serves the image";
    return `${index + 1}. ${url}: ${cause ? cause + (detail && ` (${detail})`) : serves}`;
  };
  return [
    "",
    `From ${node}, which ${result?.present ? "has" : "does not have"} the image:`,
    ...(result?.routedBy ? [`The node's own ${result.routedBy} comes before the plan.`] : []),
    ...(result?.attempts.map(outcome) ?? []),
    ...(result?.rehearsedBy ? [`The node's containerd ${result.rehearsedBy} rehearsed the pull.`] : []),
  ];
}

function placeOf({ file, line, field }: Source): string {
  return `${file}:${line} ${field}`;
}
