import type { Plan } from "../../../compile/core/plan.ts";
import { pushTarget } from "../../../plan/model/image-names.ts";
import { groupBy } from "../../../shared/collections.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem, Source } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ProbeAttempt, ProbeResult } from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { apiRootOf, type Hop } from "../../../shared/registry/model.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { someOf } from "../../../shared/words.ts";
import { ADVICE, isCause } from "./advice.ts";
import type { Question, Routes } from "./questions.ts";

/** One host that failed one node. With no attempt, there was no host to try. */
export interface PullFinding {
  readonly node: string;
  readonly fatal: boolean;
  readonly attempt?: ProbeAttempt;
  readonly hop?: Hop;
  readonly image?: Question["image"];
  readonly routedBy: string;
}

const REJECTIONS = ["registry-login-rejected", "registry-login-exposed", "registry-client-certificate"];
const MOST_IMAGES_NAMED = 3;

export function findingsOf(node: string, routes: Routes, question: Question, result: ProbeResult): PullFinding[] {
  const { hops, image, essential, guardsFallback = false } = question;
  const { present, attempts, routedBy } = result;
  const hopOf = ({ url }: ProbeAttempt): Hop | undefined =>
    routedBy ? undefined : hops.find(({ endpoint }) => apiRootOf(endpoint) === url);
  // With no image at stake, pods may bring their own login, and the entry may be for a token service or for downloads.
  const excusable = (attempt: ProbeAttempt): boolean =>
    attempt.cause === "registry-login-needed" ||
    attempt.detail === "HTTP 404" ||
    (attempt.endsPull && !hopOf(attempt)?.mirror);
  const served = attempts.some((attempt) => attempt.cause === "" || (!image && excusable(attempt)));
  const endingAttempt = attempts.find(({ endsPull }) => endsPull);
  const stops = (essential || (guardsFallback && endingAttempt !== undefined)) && !present && !served;
  if (attempts.length === 0) return stops ? [{ node, fatal: true, image, routedBy }] : [];
  return attempts
    .filter(({ cause }) => cause !== "")
    .map((attempt) => {
      const hop = hopOf(attempt);
      const rejected =
        hop !== undefined && REJECTIONS.includes(attempt.cause) && routes.hasNewCredentials(hop.endpoint);
      // The hosts before one that ends the pull are not why it fails.
      return {
        node,
        fatal: (stops && attempt === (endingAttempt ?? attempt)) || rejected,
        attempt,
        hop,
        image,
        routedBy,
      };
    });
}

/** One problem for each host and cause, with all the nodes and images that it concerns. */
export function problemsOf(plan: Plan, findings: readonly PullFinding[]): Problem[] {
  const groups = groupBy(findings, ({ attempt, routedBy }) =>
    JSON.stringify([attempt?.url, attempt?.cause, attempt?.cause === "image-no-platform" && attempt.detail, routedBy]),
  );
  return groups.flatMap((group) => {
    const fatal = group.filter((finding) => finding.fatal);
    const told = fatal.length > 0 ? fatal : group;
    return told[0] ? [problemOf(plan, told[0], told)] : [];
  });
}

function problemOf(plan: Plan, first: PullFinding, group: readonly PullFinding[]): Problem {
  const { attempt, hop, routedBy, fatal, image } = first;
  const nodes = [...new Set(group.map(({ node }) => node))];
  const refs = new Set(group.flatMap((found) => (found.image ? [formatImageRef(found.image.ref)] : [])));
  // Missing images are all named, since someone has to push each of them.
  const images = someOf([...refs], attempt?.cause === "image-not-found" ? refs.size : MOST_IMAGES_NAMED);
  if (!attempt) {
    const message = `no host may be asked for ${images}: ${routedBy ? `${routedBy} names none` : "the plan is offline"}`;
    const remedy = "Give a mirror or `images.registry` that has it, or apply with a bundle.";
    return problem({
      code: "image-not-found",
      message,
      remedy,
      nodes,
      source: image?.field && plan.locate(...image.field),
    });
  }
  const code = isCause(attempt.cause) ? attempt.cause : "registry-bad-answer";
  const { says, remedy, field } = ADVICE[code];
  const name = hop?.entry?.key ?? (hop ? formatHostPort(hop.host) : URL.parse(attempt.url)?.host);
  const subject = `${hop?.mirror ? "the mirror" : "the registry"} ${attempt.url.replace(/\/v2(?=\/|$)/, "")}`;
  const unmirrored = hop && !hop.mirror && !hop.entry && /unresolved|no-route|timeout/.test(code);
  const registry = pushTarget(plan.spec.images);
  const unfilled =
    code === "image-not-found" && hop && registry && formatHostPort(registry) === formatHostPort(hop.host);
  return problem({
    code,
    message: [
      `${subject} ${says}${attempt.detail && ` (${attempt.detail})`}`,
      images && `asked for ${images}`,
      attempt.endsPull &&
        hop?.mirror &&
        code !== "registry-login-exposed" &&
        "containerd asks no other host after this",
      routedBy && `the node's own ${routedBy} sends the pull there`,
    ]
      .filter(Boolean)
      .join("\n"),
    remedy: [
      remedy(`registries."${name}"`),
      attempt.endsPull && hop?.mirror && field === undefined && "Until it is mended, take it out of `mirrors`.",
      unmirrored && `A mirror for it goes under mirrors."${name}".`,
      unfilled && "`kkctl images copy PLAN` fetches and pushes all that it lacks; with no network, use a bundle.",
    ]
      .filter(Boolean)
      .join(" "),
    nodes,
    source: lineToMend(plan, first, field),
    warning: !fatal,
  });
}

function lineToMend(plan: Plan, { hop, image }: PullFinding, field: string | undefined): Source | undefined {
  const imageLine = image?.field && plan.locate(...image.field);
  if (field === "proxy" && plan.spec.proxy) return plan.locate("proxy");
  if (field === "image") return hop?.mirror ?? imageLine;
  if (hop?.entry) return plan.locate("registries", hop.entry.key, ...(field && field !== "proxy" ? [field] : []));
  const { registry } = plan.spec.images;
  const renamed = registry && hop && formatHostPort(registry) === formatHostPort(hop.host);
  return hop?.mirror ?? (renamed ? plan.locate("images", "registry") : imageLine);
}

/** Redacts a probe's result. containerd quotes what a server said, and that may repeat a login. */
export function withoutSecrets(result: ProbeResult, redact: (text: string) => string): ProbeResult {
  return { ...result, attempts: result.attempts.map((attempt) => ({ ...attempt, detail: redact(attempt.detail) })) };
}
