// Black-Scholes prices of European options.

float normal_cdf(float x)
{
    return 0.5f * erfc(-M_SQRT1_2_F * x);
}

__kernel void options_price(__global const float *spots, __global const float *strikes,
                            __global const float *years, __global float *calls, __global float *puts,
                            float rate, float volatility)
{
    int i = get_global_id(0);
    float spread = volatility * sqrt(years[i]);
    float discounted = strikes[i] * exp(-rate * years[i]);
    float upper = log(spots[i] / discounted) / spread + 0.5f * spread;
    float lower = upper - spread;
    calls[i] = spots[i] * normal_cdf(upper) - discounted * normal_cdf(lower);
    puts[i] = discounted * normal_cdf(-lower) - spots[i] * normal_cdf(-upper);
}
