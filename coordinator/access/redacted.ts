import { errorCodes } from "../../shared/error-codes.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";

/** A message can quote a tool's output or a value of the plan, so all but admins get what its code means. */
export function redactedProblem(found: Problem): Problem {
  const codes: Partial<Record<string, { meaning: string }>> = errorCodes;
  return { ...found, message: codes[found.code]?.meaning ?? found.code, remedy: "An admin can see the details." };
}
