/* `position` is never read: it is an array of bytes that moves only along the counted dimension. */
KERNEL {
  ENTER();
  const i64 begin = group * args->share, end = least(begin + args->share, args->count);
  FOR_RUNS(origin, begin, end) {
    const i64 first = run.at.position - origin.position;
    FOR_LANES {
      const i64 position = first + k * args->loops[0].position;
#if IS_FLOAT
      PUT(y, fma(GET(spacing), (T)position, GET(start)));
#else
      PUT(y, (T)(U(GET(start)) + U(GET(spacing)) * U(position)));
#endif
    }
  }
}
