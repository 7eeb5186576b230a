/* A native asset, which only deps.json says where to find. */
unsigned checksum(const char *text)
{
    unsigned sum = 0;
    while (*text)
        sum = sum * 31 + (unsigned char)*text++;
    return sum;
}
