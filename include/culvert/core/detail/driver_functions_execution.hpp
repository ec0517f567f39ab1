#pragma once

// clang-format off
#define CULVERT_DETAIL_EXECUTION_FUNCTIONS(X) \
  X(DeviceGetUuid, 11040) \
  X(CtxGetLimit, 3010) \
  X(CtxSetLimit, 3010) \
  X(CtxGetFlags, 7000) \
  X(CtxSetFlags, 12010) \
  X(CtxGetDevResource, 12040) \
  X(CtxFromGreenCtx, 12040) \
  X(DevSmResourceSplitByCount, 12040) \
  X(DevResourceGenerateDesc, 12040) \
  X(GreenCtxCreate, 12040) \
  X(GreenCtxDestroy, 12040) \
  X(GreenCtxGetDevResource, 12040) \
  X(StreamGetGreenCtx, 12040) \
  X(GraphAddDependencies, 12030) \
  X(GraphMemcpyNodeGetParams, 10000) \
  X(GraphNodeGetDependencies, 12030) \
  X(GraphNodeSetEnabled, 11060)
// clang-format on
