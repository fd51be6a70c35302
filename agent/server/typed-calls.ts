import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import {
  type AgentService,
  RunTaskRequestSchema,
  type TaskHeader,
  type TaskResult,
} from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { StepSchema } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import type { Engine } from "../engine/engine.ts";
import type { PortHolder } from "./ports.ts";

type StepKind = NonNullable<MessageInitShape<typeof StepSchema>["kind"]>;
type TypedCall =
  | "writeFile"
  | "installPackages"
  | "ensureService"
  | "configureContainerd"
  | "pullImage"
  | "initCluster"
  | "inviteNode"
  | "joinCluster";

/** The calls that each run one step as a task. They are for other clients: the coordinator uses RunTask. */
export function typedCalls(engine: Engine, ports: PortHolder): Pick<Handlers<typeof AgentService, unknown>, TypedCall> {
  /** A file, a service or containerd gets the id that a plan gives it, so both ways share one ledger entry. */
  async function runOne(
    header: TaskHeader | undefined,
    id: string,
    kind: StepKind,
    inputs: Record<string, string> = {},
  ): Promise<{ result: TaskResult }> {
    await ports.close();
    return {
      result: await engine.submit(create(RunTaskRequestSchema, { header, steps: [{ id, kind }], inputs })).result(),
    };
  }

  return {
    writeFile: ({ header, file }) => runOne(header, `file:${file?.path}`, { case: "file", value: given(file, "file") }),
    installPackages: ({ header, packages }) =>
      runOne(header, `packages:${packages?.packages.map(({ name }) => name).join(",")}`, {
        case: "packages",
        value: given(packages, "packages"),
      }),
    ensureService: ({ header, service }) =>
      runOne(header, `service:${service?.unit}`, { case: "service", value: given(service, "service") }),
    configureContainerd: ({ header, containerd }) =>
      runOne(header, "containerd", { case: "containerd", value: given(containerd, "containerd") }),
    pullImage: ({ header, image }) =>
      runOne(header, `image:${image?.ref}`, { case: "image", value: given(image, "image") }),
    initCluster: ({ header, init }) =>
      runOne(header, "kubeadm:init", { case: "kubeadmInit", value: given(init, "init") }),
    inviteNode: ({ header, invite = {} }) => runOne(header, "kubeadm:invite", { case: "kubeadmInvite", value: invite }),
    joinCluster: ({ header, join, invitation }) =>
      runOne(header, "kubeadm:join", { case: "kubeadmJoin", value: given(join, "join") }, invitation),
  };
}

function given<Value>(value: Value | undefined, field: string): Value {
  if (value !== undefined) return value;
  throw new KkError({ code: "usage", message: `the request has no ${field}`, remedy: `Set \`${field}\`.` });
}
