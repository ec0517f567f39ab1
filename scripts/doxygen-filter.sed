# A `@name` group documents its members together. Doxygen accepts that only from a comment on the
# first member, so this repeats the group's title there. Line numbers do not change.
\|/// @name |h
\|/// @\{$|{
  g
  s|.*@name (.*)|/** @{ */ /** \1 */|
}

# Users never spell the release's inline namespace, and Doxygen would drop all that is in it.
s/^inline namespace CULVERT_DETAIL_RELEASE \{$//
s|^\}  // namespace CULVERT_DETAIL_RELEASE$||
s/, CULVERT_DETAIL_TAG>/>/

# A launch that compiles returns Result<void>.
s/detail::(Launch|Functor|Function)Result<.*Args\.\.\.>( launch\(|$)/Result<void>\2/
