import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { toJsonString } from "@bufbuild/protobuf";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { newContainerd, runcArtifact } from "../../compile/runtimes/containerd/releases.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { ReviewSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { archOf } from "../../shared/values/arch.ts";
import { FILE, startSite } from "../coordinator/site.ts";
import { loopback, serveFolder, tempDir } from "../support/index.ts";

const SECRET = "/etc/secret.conf";

let site, coordinator, admin, planner;
let fleets = 0;
beforeAll(async () => {
  site = await startSite();
  coordinator = await site.coordinator();
  [admin, planner] = [coordinator.admin, await coordinator.as("planner")];
});
afterAll(() => site?.stop());

const files = (content, secret = "pin=1234\n") => ({
  files: [
    { path: FILE, content },
    { path: SECRET, content: secret, sensitive: true },
  ],
});

/** Two nodes that have revision 1 of a plan of their own. */
async function appliedFleet() {
  const fleet = await site.fleet(admin, `plan-${++fleets}`, 2);
  await admin.apply(fleet.plan("", files("one\n")));
  return { ...fleet, name: `plan-${fleets}`, next: fleet.plan("", files("two\n")) };
}

const runApproved = (review, kind, value) => admin.run("approved", { review, operation: { case: kind, value } });
const applyApproved = (review, plan, options = {}) =>
  runApproved(review, "apply", { plan, options, prepareSite: true });
const refusal = (message, more = {}) => ({
  state: "FAILED",
  problems: [{ code: "not-approved", message: expect.stringMatching(message), ...more }],
});

describe.each(["admin", "planner"])("a run that is held to a diff by the %s", (role) => {
  const reviewOf = async (plan, options = {}) =>
    (await (role === "admin" ? admin : planner).diff({ plan, options, prepareSite: true, review: true })).review;

  test("is refused after a hand edit on one node, and runs once that is undone", async () => {
    const fleet = await appliedFleet();
    const review = await reviewOf(fleet.next);
    writeFileSync(fleet.nodes[1].path(), "by hand\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject(refusal(/has changed.*-by hand/s, { nodes: ["n2"] }));
    expect(fleet.contents()).toEqual(["one\n", "by hand\n"]);

    writeFileSync(fleet.nodes[1].path(), "one\n");
    writeFileSync(fleet.nodes[0].path(SECRET), "pin=0000\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject(refusal(/not in the approved/, { nodes: ["n1"] }));

    writeFileSync(fleet.nodes[0].path(SECRET), "pin=1234\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject({ state: "SUCCEEDED", operation: "apply" });
    expect(fleet.contents()).toEqual(["two\n", "two\n"]);
    expect(await applyApproved(review, fleet.next)).toMatchObject({ state: "SUCCEEDED", changedNodes: 0 });
  });

  test("is refused after a second edit of a file whose content no diff shows, or once the edit is gone", async () => {
    const fleet = await appliedFleet();
    const edit = (text) => writeFileSync(fleet.nodes[0].path(SECRET), text);
    edit("pin=1111\n");
    const review = await reviewOf(fleet.next);
    edit("pin=2222\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject(refusal(/has changed.*secret.conf$/));
    edit("pin=1234\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject(refusal(/would not be done/));
    edit("pin=1111\n");
    expect(await applyApproved(review, fleet.next)).toMatchObject({ state: "SUCCEEDED" });
  });

  test("is refused if someone has made a file that the plan adds", async () => {
    const fleet = await appliedFleet();
    const plan = fleet.plan("", { files: [...files("one\n").files, { path: "/etc/new", content: "new\n" }] });
    const review = await reviewOf(plan);
    writeFileSync(fleet.nodes[0].path("/etc/new"), "theirs\n", { mode: 0o600 });
    expect(await applyApproved(review, plan)).toMatchObject(refusal(/has changed/, { step: "file:/etc/new" }));
  });

  test("is refused for another plan, secret, upload, flag or revision, and if the review was edited", async () => {
    const [fleet, other] = [await appliedFleet(), await appliedFleet()];
    const withUpload = async (text) => {
      await admin.putArtifact(toChunks(digestOf(text), [Buffer.from(text)]));
      const plan = fleet.plan("", { files: [{ path: "/etc/big", source: "big" }] });
      return { ...plan, provided: { "files/0": { digest: digestOf(text) } } };
    };
    const review = await reviewOf(fleet.next);
    const hooks = { after: [{ name: "more", run: "true" }] };
    for (const [message, ...request] of [
      [/is of the plan/, review, other.next],
      [/differs .* in spec.files$/, review, fleet.plan("", files("three\n"))],
      [/differs .* in spec.hooks$/, review, fleet.plan("", { ...files("two\n"), hooks })],
      [/differs .* in spec.files\[\/etc\/secret.conf\]$/, review, fleet.plan("", files("two\n", "pin=9999\n"))],
      [/differs .* in spec.files$/, await reviewOf(await withUpload("a")), await withUpload("b")],
      [/no flag, and this has --purge/, review, fleet.next, { purge: true }],
      [/--limit n1, and this has no flag/, await reviewOf(fleet.next, { limit: ["n1"] }), fleet.next],
      [/was edited/, { ...review, summary: ["Nothing much."] }, fleet.next],
    ]) {
      expect(await applyApproved(...request)).toMatchObject(refusal(message));
    }
    // The newer revision changes no node, and the approved plan would undo it all the same.
    await admin.apply(fleet.plan("", { ...files("one\n"), drift: "repair" }));
    expect(await applyApproved(review, fleet.next)).toMatchObject(refusal(/at revision 2, .* made at 1/));
    expect(fleet.contents()).toEqual(["one\n", "one\n"]);
  });

  test.each(["halt", "rollback"])("can be tried again after a failure and its %s", async (onFailure) => {
    const fleet = await appliedFleet();
    const plan = fleet.failingOn("n2", "two\n", { rollout: { onFailure } });
    const review = await reviewOf(plan);
    const first = await applyApproved(review, plan);
    expect(first.problems).toMatchObject([{ code: "path-conflict" }]);
    rmSync(fleet.nodes[1].path("/etc/link"));
    mkdirSync(fleet.nodes[1].path("/etc/link"));
    const before = fleet.nodes[0].read();
    writeFileSync(fleet.nodes[0].path(), "by hand\n");
    expect(await applyApproved(review, plan)).toMatchObject(refusal(/has changed/, { nodes: ["n1"] }));
    writeFileSync(fleet.nodes[0].path(), before);
    expect(await applyApproved(review, plan)).toMatchObject({ state: "SUCCEEDED", problems: [] });
    expect(fleet.nodes[1].read("/etc/link/below")).toBe("needs a folder");
  });

  test("has a review with no content, no digest of any, and no mark that another review shares", async () => {
    const fleet = await appliedFleet();
    writeFileSync(fleet.nodes[0].path(), "edited-content\n");
    const [text, again] = [await reviewOf(fleet.next), await reviewOf(fleet.next)].map((review) =>
      toJsonString(ReviewSchema, review),
    );
    for (const content of ["edited-content\n", "pin=1234\n"]) {
      expect(text).not.toContain(content.trim());
      expect(text).not.toContain(hexOf(digestOf(content)).slice(0, 12));
    }
    const marks = text.match(/(?<=ark":")[^"]+/g);
    expect(marks.length).toBeGreaterThan(4);
    expect(marks.filter((mark) => again.includes(mark))).toEqual([]);
  });
});

test("a rollback is held to its diff too, on another replica", async () => {
  const fleet = await appliedFleet();
  await admin.apply(fleet.next);
  const rollback = { plan: fleet.name, revision: 1 };
  const { review } = await (await site.coordinator()).admin.diff({ rollback, review: true });
  writeFileSync(fleet.nodes[0].path(), "by hand\n");
  expect(await runApproved(review, "rollback", rollback)).toMatchObject(refusal(/has changed/));
  writeFileSync(fleet.nodes[0].path(), "two\n");
  expect(await runApproved(review, "rollback", rollback)).toMatchObject({ state: "SUCCEEDED", backTo: 1 });
  expect(fleet.contents()).toEqual(["one\n", "one\n"]);
});

test("a download that its server has replaced since the diff is not approved", async () => {
  const [fleet, folder] = [await appliedFleet(), tempDir("mirror")];
  const publish = (checksumKey, content) => {
    mkdirSync(dirname(join(folder, checksumKey)), { recursive: true });
    writeFileSync(join(folder, checksumKey), hexOf(digestOf(content)));
  };
  publish(runcArtifact("1.3.3", archOf(process.arch)).checksumKey, "runc");
  publish(newContainerd("2.1.0", archOf(process.arch)).checksumKey, "containerd");
  const server = await serveFolder(loopback(), folder);
  onTestFinished(server.close);
  const containerd = { source: "upstream", version: "2.1.0", runcVersion: "1.3.3" };
  const plan = fleet.plan("", { containerd, downloads: { baseURL: server.url } });
  const { review: approved } = await admin.diff({ plan, review: true });
  // A replica remembers checksums, so each look is by a new one.
  const refusals = async () =>
    (await (await site.coordinator()).admin.diff({ plan, approved })).problems
      .filter(({ code }) => code === "not-approved")
      .map(({ message }) => message);
  expect(await refusals()).toEqual([]);
  publish(runcArtifact("1.3.3", archOf(process.arch)).checksumKey, "another runc");
  expect(await refusals()).toEqual([expect.stringMatching(/runc\.\w+ is not the one that the approved diff had/)]);
});
