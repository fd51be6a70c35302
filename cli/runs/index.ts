export { type FollowOptions, startAndFollow } from "./follow.ts";
